"""Column name aliases and other vocabulary: lower case, with no accents, spaces or punctuation."""

# Within a field, an earlier name is preferred to a later one.
FIELDS = {
    "time": """time tsevent timestamp datetime opentime tradetime transacttime timeexchange
        transactiontime eventtime siptimestamp starttime windowstart timeperiodstart ts unix
        unixtime unixtimestamp epoch zeitstempel horodatage zeit uhrzeit heure hora ora orario tijd
        czas tid hour время 时间""",
    "date": """date tradedate tradingdate tradingday observationdate pricedate datadate day dt ds
        dates period month datum handelstag fecha data dato dag dia jour giorno tarih дата 日期 日付
        dlycaldt mthcaldt""",
    "end": "closetime endtime timeclose timeperiodend",
    "symbol": """symbol ticker sym tic pair instrument asset security stock contract product
        productid symbolid instrumentid assetid securityid ric isin wkn cusip sedol permno code
        instrumentname securitiescode stockcode tscode secid uniqueid currencypair coin underlying
        symbole simbolo wertpapier titre titolo activo ativo тикер 代码 name nom nome nombre naam
        company fund 股票代码 证券代码""",
    "adjusted": "adjclose adjustedclose closeadj closeadjusted adjclosing adjusted adj",
    "close": """close closelast closing endprice prccd schluss schlusskurs cloture clot fermeture
        cierre chiusura fechamento fecho slot slotkoers zamkniecie stangning slutkurs kapanis
        закрытие 收盘 收盘价 終値""",
    "price": """price last lasttrade lasttraded ltp tradeprice px prc mid midpoint settle dlyprc
        mthprc settlement nav navpershare kurs preis zuletzt letzter dernier cours prix ultimo
        precio prezzo preco cotacao cotizacion laatste koers prijs ostatnio cena senaste pris
        simdi цена""",
    "return": """return returns ret simplereturn dailyreturn dlyret mthret returnpct retpct rendite
        rendement rendimiento""",
    "value": "value rate level obsvalue wert valeur valor valore",
    "open": """open opening eroffnung eroffnungskurs erster ouverture ouv apertura abertura
        otwarcie oppning acilis откр открытие 开盘 开盘价 始値""",
    "high": """high max hoch hochst hochstkurs tageshoch haut plushaut maximo maxima massimo hoog
        najwyzszy hogsta yuksek макс 最高 最高价 高値""",
    "low": """low min tief tiefst tiefstkurs tagestief bas plusbas minimo minima laag najnizszy
        lagsta dusuk мин 最低 最低价 安値""",
    "bid": "bid bestbid bid00 bid0 bid1 bids0 ratebid geld geldkurs denaro",
    "ask": "ask bestask offer ask00 ask0 ask1 asks0 rateask brief briefkurs lettera",
    "action": "action",
    "other": """volume vol tickvol tickvolume volumen volumi wolumen umsatz stuck size qty quantity
        amount turnover count trades tradecount openint openinterest oi spread vwap change chg var
        dividend dividends stocksplits id tradeid side type flags exchange ex venue market cond
        condition conditions tape currency bidsize asksize bidvolume askvolume marketcap seq
        forecast""",
}
# These count only as a whole set, since C, T and V are also tickers.
_OHLC = {"o": "open", "h": "high", "l": "low", "c": "close"}
LETTER_ALIASES = [{"t": "time"} | _OHLC, _OHLC, {"t": "time", "p": "price"}]
LETTER_ALIASES += [{"t": "time", "bp": "bid", "ap": "ask"}, {"t": "time", "c": "close"}]
CALENDAR = ["year yyyy jahr annee ano anno", "month mm monat mois mes mese"]
CALENDAR += ["day dd tag jour dia giorno", "hour hh stunde heure hora ora"]
CALENDAR += ["minute minuto", "second sekunde seconde segundo secondo"]
QUANTITIES = """quantity qty shares position netposition netqty netquantity sharesheld units
    contracts holding holdings size lots stuck anzahl bestand quantite""".split()  # noqa: SIM905
ENCODINGS = ("cp1252", "cp1250", "cp1251", "cp1254", "gbk", "cp932", "cp949", "big5")
CURRENCIES = """usd usdt eur gbp gbx jpy chf cad aud nzd cny hkd sgd inr krw sek nok dkk pln czk huf
    brl mxn zar rub kr zł kč""".split()  # noqa: SIM905
# Words that add nothing to a name: "Close price", "price_usd", "Gmt time".
IGNORED_WORDS = {"price", "px", "utc", "gmt", "local", "ms", "us", "ns", "msc", "in", "de"}
IGNORED_WORDS |= set(CURRENCIES)
ROW_NUMBERS = ("", "index", "unnamed0", "indexlevel0", "row", "no", "nr")
TOTALS = ("total", "totals", "sum", "average", "mean", "summe", "gesamt", "totale", "totaal")
MISSING = ["", ".", "-", "--", "\u2013", "\u2014", "null", "none", "nan", "nat", "na", "n/a"]
MISSING += ["<na>", "nd", "\\n", "#n/a", "#n/a n/a", "#nv"]
MISSING += ["#name?", "#value!", "#ref!", "#div/0!", "#num!"]

# Prefixes of month names.
MONTHS = {"Jan": "jan ene gen sty", "Feb": "feb fev lut", "Mar": "mar mrz mrt maa"}
MONTHS |= {"Apr": "apr avr abr kwi", "May": "may mai mag mei maj", "Jun": "jun juin giu cze"}
MONTHS |= {"Jul": "jul juil lug lip", "Aug": "aug aou ago sie", "Sep": "sep set wrz"}
MONTHS |= {"Oct": "oct okt ott out paz", "Nov": "nov lis", "Dec": "dec dez dic gru"}
# UTC offsets in hours. CST and IST each name several zones, so they are left out.
ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3}
ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
ZONES |= {"HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}
