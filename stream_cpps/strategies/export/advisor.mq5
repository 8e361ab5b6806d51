// An expert advisor for two models exported by stream-cpps.
//
// Its logic is tested against a simulated broker, but not in MetaTrader. Compile it in MetaEditor,
// with main.onnx and meta.onnx in the same directory, and try it in the Strategy Tester first.
// A 90% prediction set does not mean that 90% of trades are correct.

#include <Trade\Trade.mqh>

#resource "main.onnx" as uchar MainModel[]
#resource "meta.onnx" as uchar MetaModel[]

#define INPUTS $count
#define HISTORY $history
#define VOLATILITY_STEPS $volatility_steps

input double Lots = 0;  // The volume of a trade; 0: the broker's minimum
input double Threshold = $threshold;  // The likelier direction's probability must exceed this
input double MetaThreshold = $meta_threshold;  // The meta model's probability must exceed this
input int Horizon = $horizon;  // The most bars that a trade lasts
input double StopShare = $stop;  // Stop loss as a fraction of the price; 0: by volatility; -1: none
input double TakeShare = $take;  // Take profit, likewise
input long Magic = 241016333;  // Marks this advisor's positions

const int AveragePeriods[INPUTS] = {$periods};
const double StepSeconds = $step_seconds;

long main_model = INVALID_HANDLE;
long meta_model = INVALID_HANDLE;
datetime last_bar = 0;
double order_volume = 0;
ulong reported_ticket = 0;
CTrade trade;

int OnInit()
{
   if(MathAbs(PeriodSeconds() - StepSeconds) > 0.1 * StepSeconds)
   {
      PrintFormat("The models were trained on steps of %g seconds. Use that timeframe.", StepSeconds);
      return INIT_FAILED;
   }
   double min_volume = SymbolInfoDouble(_Symbol, SYMBOL_VOLUME_MIN);
   double max_volume = SymbolInfoDouble(_Symbol, SYMBOL_VOLUME_MAX);
   double volume_step = SymbolInfoDouble(_Symbol, SYMBOL_VOLUME_STEP);
   order_volume = Lots == 0 ? min_volume : Lots;
   double step_count = order_volume / volume_step;
   if(order_volume < min_volume || order_volume > max_volume ||
      (Lots != 0 && MathAbs(step_count - MathRound(step_count)) > 1e-6))
   {
      PrintFormat("Lots must be from %g to %g in steps of %g, or 0 for the minimum, got %g.",
                  min_volume, max_volume, volume_step, Lots);
      return INIT_PARAMETERS_INCORRECT;
   }
   // The models' shapes are fixed, so there are none to set.
   main_model = OnnxCreateFromBuffer(MainModel, ONNX_DEFAULT);
   meta_model = OnnxCreateFromBuffer(MetaModel, ONNX_DEFAULT);
   if(main_model == INVALID_HANDLE || meta_model == INVALID_HANDLE)
   {
      Print("A model cannot be loaded: error ", GetLastError());
      return INIT_FAILED;
   }
   trade.SetExpertMagicNumber(Magic);
   trade.SetTypeFillingBySymbol(_Symbol);
   last_bar = iTime(_Symbol, _Period, 0);  // the signal of the current bar is stale
   return INIT_SUCCEEDED;
}

void OnDeinit(const int reason)
{
   if(main_model != INVALID_HANDLE)
      OnnxRelease(main_model);
   if(meta_model != INVALID_HANDLE)
      OnnxRelease(meta_model);
}

void OnTick()
{
   datetime bar = iTime(_Symbol, _Period, 0);
   if(UpdatePositions() || bar == last_bar)
      return;
   double closes[];  // of closed bars, oldest first
   if(CopyClose(_Symbol, _Period, 1, HISTORY, closes) != HISTORY)
      return;
   last_bar = bar;
   int side = PredictSide(closes);
   if(side != 0)
      OpenPosition(side, ComputeVolatility(closes));
}

// Close this advisor's position if an exit is due, and return whether a position blocks an entry.
// A netting account has one position per symbol, so any order would change the user's own.
bool UpdatePositions()
{
   bool is_netting = AccountInfoInteger(ACCOUNT_MARGIN_MODE) != ACCOUNT_MARGIN_MODE_RETAIL_HEDGING;
   for(int i = PositionsTotal() - 1; i >= 0; i--)
   {
      ulong ticket = PositionGetTicket(i);
      bool is_own = PositionGetInteger(POSITION_MAGIC) == Magic;
      if(PositionGetString(POSITION_SYMBOL) != _Symbol || !(is_own || is_netting))
         continue;
      if(is_netting && !(is_own && HasOnlyOwnDeals()))
      {
         if(ticket != reported_ticket)
            Alert("Position ", ticket, " has deals of another origin. The advisor will not close ",
                  "it, or trade ", _Symbol, " while it is open.");
         reported_ticket = ticket;
         last_bar = iTime(_Symbol, _Period, 0);
         return true;
      }
      int age = iBarShift(_Symbol, _Period, (datetime)PositionGetInteger(POSITION_TIME));
      if(age < Horizon)
         last_bar = iTime(_Symbol, _Period, 0);  // no entry in the middle of this bar
      if((age >= Horizon || HasReachedLimit(age)) && !trade.PositionClose(ticket))
         Print("The position was not closed: ", trade.ResultRetcodeDescription());
      return PositionSelectByTicket(ticket);
   }
   return false;
}

// Return whether every deal of the selected position has this advisor's Magic.
bool HasOnlyOwnDeals()
{
   if(!HistorySelectByPosition(PositionGetInteger(POSITION_IDENTIFIER)))
      return false;
   for(int i = HistoryDealsTotal() - 1; i >= 0; i--)
      if(HistoryDealGetInteger(HistoryDealGetTicket(i), DEAL_MAGIC) != Magic)
         return false;
   return true;
}

// Check the selected position's limits, which may be nearer than the broker's stops level allows.
// They are recomputed from the bars before its entry, so that they survive a restart.
bool HasReachedLimit(int age)
{
   double closes[];
   if(CopyClose(_Symbol, _Period, age + 1, HISTORY, closes) != HISTORY)
      return false;
   int side = PositionGetInteger(POSITION_TYPE) == POSITION_TYPE_BUY ? 1 : -1;
   double gain = side * (GetQuote(-side) / PositionGetDouble(POSITION_PRICE_OPEN) - 1);
   double stop = ComputeStopFraction(ComputeVolatility(closes));
   double take = ComputeTakeFraction(ComputeVolatility(closes));
   return (stop > 0 && gain <= -stop) || (take > 0 && gain >= take);
}

// Return 1 to buy, -1 to sell, or 0.
int PredictSide(const double &closes[])
{
   matrixf inputs(1, INPUTS);
   for(int i = 0; i < INPUTS; i++)
   {
      double total = 0;
      for(int lag = 1; lag <= AveragePeriods[i]; lag++)
         total += MathLog(closes[HISTORY - lag]);
      inputs[0][i] = (float)(MathLog(closes[HISTORY - 1]) - total / AveragePeriods[i]);
   }
   matrixf direction(1, 2);
   matrixf meta_output(1, 2);
   if(!OnnxRun(main_model, ONNX_NO_CONVERSION, inputs, direction) ||
      !OnnxRun(meta_model, ONNX_NO_CONVERSION, inputs, meta_output))
   {
      Print("A model cannot be run: error ", GetLastError());
      return 0;
   }
   double p_rise = direction[0][1];
   if(!(meta_output[0][1] > MetaThreshold))
      return 0;
   return p_rise > Threshold ? 1 : (1 - p_rise > Threshold ? -1 : 0);
}

double ComputeVolatility(const double &closes[])
{
   double total = 0;
   for(int i = HISTORY - VOLATILITY_STEPS; i < HISTORY; i++)
      total += MathPow(MathLog(closes[i] / closes[i - 1]), 2);
   return MathSqrt(total / VOLATILITY_STEPS);
}

double ComputeStopFraction(double volatility)
{
   return StopShare == 0 ? $stop_volatilities * volatility : StopShare;
}

double ComputeTakeFraction(double volatility)
{
   return TakeShare == 0 ? $take_volatilities * volatility : TakeShare;
}

// Return the price at which an order to buy (1) or sell (-1) fills.
double GetQuote(int side)
{
   return SymbolInfoDouble(_Symbol, side > 0 ? SYMBOL_ASK : SYMBOL_BID);
}

// Return the server-side limit at `fraction` above (1) or below (-1) the entry, or 0 for none.
// The broker measures its stops level from the closing quote, and rejects a nearer limit.
double ComputeLimitPrice(int side, int direction, double fraction)
{
   if(fraction <= 0)
      return 0;
   double tick_size = SymbolInfoDouble(_Symbol, SYMBOL_TRADE_TICK_SIZE);
   double min_distance = SymbolInfoInteger(_Symbol, SYMBOL_TRADE_STOPS_LEVEL) * _Point + tick_size;
   double distance = direction * (GetQuote(side) * (1 + direction * fraction) - GetQuote(-side));
   double price = GetQuote(-side) + direction * MathMax(distance, min_distance);
   return price <= 0 ? 0 : NormalizeDouble(MathRound(price / tick_size) * tick_size, _Digits);
}

void OpenPosition(int side, double volatility)
{
   double stop = ComputeLimitPrice(side, -side, ComputeStopFraction(volatility));
   double take = ComputeLimitPrice(side, side, ComputeTakeFraction(volatility));
   ENUM_ORDER_TYPE type = side > 0 ? ORDER_TYPE_BUY : ORDER_TYPE_SELL;
   if(!trade.PositionOpen(_Symbol, type, order_volume, GetQuote(side), stop, take))
      Print("The order failed: ", trade.ResultRetcodeDescription());
}
