// The MQL5 calls that the advisor uses, over a simulated broker with one symbol.
// Events go to stdout, one per line. OnnxRun reads its result from stdin.
#include <cmath>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

using std::string;
using datetime = long;
using ulong = unsigned long;
enum ENUM_ORDER_TYPE { ORDER_TYPE_BUY, ORDER_TYPE_SELL };
enum {
  INVALID_HANDLE = -1, INIT_SUCCEEDED, INIT_FAILED, INIT_PARAMETERS_INCORRECT, ONNX_DEFAULT,
  ONNX_NO_CONVERSION, ACCOUNT_MARGIN_MODE, ACCOUNT_MARGIN_MODE_RETAIL_NETTING,
  ACCOUNT_MARGIN_MODE_RETAIL_HEDGING, SYMBOL_ASK, SYMBOL_BID, SYMBOL_TRADE_TICK_SIZE,
  SYMBOL_TRADE_STOPS_LEVEL, SYMBOL_VOLUME_MIN, SYMBOL_VOLUME_MAX, SYMBOL_VOLUME_STEP,
  POSITION_SYMBOL, POSITION_MAGIC, POSITION_TIME, POSITION_TYPE, POSITION_IDENTIFIER,
  POSITION_PRICE_OPEN, POSITION_TYPE_BUY, POSITION_TYPE_SELL, DEAL_MAGIC,
};
const string _Symbol = "A";
const int _Period = 0, _Digits = 7;
const double _Point = 1e-7;

namespace broker {
struct Position {
  ulong ticket;
  datetime time;
  double volume, price, stop, take;  // the volume is negative for a short position
  std::vector<long> deal_magics;
};
bool is_netting;
double min_volume, spread, bid;
long stops_level, bar_seconds = 3600;
std::vector<double> closes;  // of the closed bars
std::vector<Position> positions;
Position selected;
ulong last_ticket = 0;

double get_quote(double side) { return side > 0 ? bid + spread : bid; }

void execute_deal(long magic, double volume, double stop, double take) {
  if (is_netting && !positions.empty()) {
    positions[0].volume += volume;
    positions[0].stop = stop, positions[0].take = take;
    positions[0].deal_magics.push_back(magic);
  } else {
    datetime time = closes.size() * bar_seconds;
    positions.push_back({++last_ticket, time, volume, get_quote(volume), stop, take, {magic}});
  }
}

void close_position(size_t index, const char *origin) {
  Position position = positions[index];
  double gain = std::copysign(1, position.volume) * (get_quote(-position.volume) / position.price - 1);
  printf("closed %s %ld %zu %.12g %.12g\n", origin, position.time / bar_seconds, closes.size(), position.volume, gain);
  positions.erase(positions.begin() + index);
}

void trigger_limits() {
  for (size_t index = positions.size(); index--;) {
    Position &position = positions[index];
    double side = position.volume, quote = get_quote(-side);
    if ((position.stop && side * (quote - position.stop) <= 0) ||
        (position.take && side * (quote - position.take) >= 0))
      close_position(index, "broker");
  }
}
}  // namespace broker

template <class... Values> void Print(Values... values) { ((std::cout << "log ") << ... << values) << "\n"; }
template <class... Values> void Alert(Values... values) { ((std::cout << "alert ") << ... << values) << "\n"; }
template <class... Values> void PrintFormat(string format, Values... values) { printf(("log " + format + "\n").c_str(), values...); }
int GetLastError() { return 0; }

double MathAbs(double value) { return std::fabs(value); }
double MathLog(double value) { return std::log(value); }
double MathSqrt(double value) { return std::sqrt(value); }
double MathRound(double value) { return std::round(value); }
double MathPow(double base, double exponent) { return std::pow(base, exponent); }
double MathMax(double first, double second) { return std::fmax(first, second); }
double NormalizeDouble(double value, int digits) { return std::round(value * std::pow(10, digits)) / std::pow(10, digits); }

int PeriodSeconds() { return broker::bar_seconds; }
datetime iTime(string, int, int shift) { return (broker::closes.size() - shift) * broker::bar_seconds; }
int iBarShift(string, int, datetime time) { return broker::closes.size() - time / broker::bar_seconds; }
int CopyClose(string, int, int shift, int count, std::vector<double> &closes) {
  if (shift < 1 || shift - 1 + count > (int)broker::closes.size()) return -1;
  auto end = broker::closes.end() - (shift - 1);
  closes.assign(end - count, end);
  return count;
}

long AccountInfoInteger(int) { return broker::is_netting ? ACCOUNT_MARGIN_MODE_RETAIL_NETTING : ACCOUNT_MARGIN_MODE_RETAIL_HEDGING; }
long SymbolInfoInteger(string, int) { return broker::stops_level; }
double SymbolInfoDouble(string, int property) {
  switch (property) {
    case SYMBOL_ASK: return broker::get_quote(1);
    case SYMBOL_BID: return broker::get_quote(-1);
    case SYMBOL_TRADE_TICK_SIZE: return _Point;
    case SYMBOL_VOLUME_MAX: return 100;
    default: return broker::min_volume;  // and the volume step
  }
}

int PositionsTotal() { return broker::positions.size(); }
ulong PositionGetTicket(int index) { return (broker::selected = broker::positions.at(index)).ticket; }
bool PositionSelectByTicket(ulong ticket) {
  for (int index = 0; index < PositionsTotal(); index++)
    if (PositionGetTicket(index) == ticket) return true;
  return false;
}
string PositionGetString(int) { return _Symbol; }
double PositionGetDouble(int) { return broker::selected.price; }
long PositionGetInteger(int property) {
  switch (property) {
    case POSITION_MAGIC: return broker::selected.deal_magics[0];  // so it does not reveal later deals
    case POSITION_TIME: return broker::selected.time;
    case POSITION_TYPE: return broker::selected.volume > 0 ? POSITION_TYPE_BUY : POSITION_TYPE_SELL;
    default: return broker::selected.ticket;
  }
}
bool HistorySelectByPosition(long identifier) { return identifier == (long)broker::selected.ticket; }
int HistoryDealsTotal() { return broker::selected.deal_magics.size(); }
ulong HistoryDealGetTicket(int index) { return index + 1; }
long HistoryDealGetInteger(ulong ticket, int) { return broker::selected.deal_magics.at(ticket - 1); }

struct CTrade {
  long magic = 0;
  string error;
  void SetExpertMagicNumber(long value) { magic = value; }
  void SetTypeFillingBySymbol(string) {}
  string ResultRetcodeDescription() { return error; }
  bool PositionOpen(string, ENUM_ORDER_TYPE type, double volume, double, double stop, double take) {
    double side = type == ORDER_TYPE_BUY ? 1 : -1, quote = broker::get_quote(-side);
    double min_distance = broker::stops_level * _Point;
    if (volume < broker::min_volume || std::fabs(std::remainder(volume, broker::min_volume)) > 1e-9)
      return error = "invalid volume", false;
    if ((stop && side * (quote - stop) < min_distance) || (take && side * (take - quote) < min_distance))
      return error = "invalid stops", false;
    printf("opened %zu %.12g %.12g\n", broker::closes.size(), stop, take);
    broker::execute_deal(magic, side * volume, stop, take);
    return true;
  }
  bool PositionClose(ulong ticket) {
    for (size_t index = 0; index < broker::positions.size(); index++)
      if (broker::positions[index].ticket == ticket) return broker::close_position(index, "advisor"), true;
    return error = "position not found", false;
  }
};

struct matrixf : std::vector<std::vector<float>> {
  matrixf(int row_count, int column_count) : vector(row_count, std::vector<float>(column_count)) {}
};
std::vector<string> model_names;
long OnnxCreateFromBuffer(string name, int) { return model_names.push_back(name), model_names.size() - 1; }
void OnnxRelease(long) {}
bool OnnxRun(long handle, int, matrixf &inputs, matrixf &outputs) {
  printf("onnx %s", model_names.at(handle).c_str());
  for (float value : inputs[0]) printf(" %.9g", value);
  std::cout << std::endl;
  return bool(std::cin >> outputs[0][0] >> outputs[0][1]);
}
