// Replay bars.txt through the advisor. The arguments are those of `run_advisor` in test_advisor.py.
#include <fstream>

#include "mql5_shim.hpp"
#include "advisor.hpp"

const int TICKS_PER_LEG = 100;

int main(int, char **arguments) {
  auto read_argument = [&] { return std::stod(*++arguments); };
  size_t start = read_argument();
  Lots = read_argument();
  broker::is_netting = read_argument();
  broker::min_volume = read_argument();
  broker::stops_level = read_argument() / _Point;
  broker::spread = read_argument();
  broker::bar_seconds = read_argument();
  size_t user_entry = read_argument(), user_exit = read_argument();

  std::ifstream bars("bars.txt");
  for (double close, high, low; bars >> close >> high >> low; broker::closes.push_back(close)) {
    size_t bar = broker::closes.size();
    if (bar == start && OnInit() != INIT_SUCCEEDED) return 0;
    if (bar < start) continue;
    broker::bid = broker::closes.back();
    OnTick();
    if (bar == user_entry) broker::execute_deal(0, 5, 0, 0);
    // `Tester` assumes that a bar reaches its adverse extreme first.
    bool is_short = !broker::positions.empty() && broker::positions.back().volume < 0;
    for (double target : {is_short ? high : low, is_short ? low : high, close})
      for (int remaining = TICKS_PER_LEG; remaining > 0; remaining--) {
        broker::bid += (target - broker::bid) / remaining;
        broker::trigger_limits();
        OnTick();
      }
    for (size_t index = broker::positions.size(); bar == user_exit && index--;)
      if (broker::positions[index].deal_magics.back() == 0) broker::close_position(index, "user");
  }
  OnDeinit(0);
}
