"""Session breaks, by a search of every known one at every step."""

from dataclasses import dataclass, field

from tests.reference.volatility import RunningMean

MINUTE = 60 * 10**9
HOUR, DAY = 60 * MINUTE, 1440 * MINUTE
WEEKEND = 36 * HOUR


@dataclass
class SessionBreak:
    close_time: int
    tolerance: int
    gap: int
    hit_rate: float
    expiry_time: float
    factor: float
    count: float
    skipped_weekdays: set = field(default_factory=set)
    open_factor: float = 1.4
    open_count: int = 6

    def match_weekday(self, time):
        """Return the days since the close, modulo 7, if `time` is at its time of day."""
        days = round((time - self.close_time) / DAY)
        return days % 7 if abs(time - self.close_time - days * DAY) <= self.tolerance else None

    def update_factor(self, ratio):
        self.count = min(self.count + 1, 250)
        self.factor += (min(ratio, 5 * self.factor) - self.factor) / self.count

    def update_open_factor(self, ratio):
        self.open_count = min(self.open_count + 1, 250)
        self.open_factor += self.open_factor * (min(ratio, 5) - 1) / self.open_count


class Sessions:
    def __init__(self):
        self.gap, self.mean_gap, self.is_long_gap = 0, RunningMean(1 / 100), False
        self.bar_length = self.votes = self.irregular_rate = 0
        self.breaks, self.before_last, self.last, self.predicted = [], None, None, None

    def has_complete_bars(self):
        return self.irregular_rate < 0.05

    def get_tolerance(self):
        return int(min(0.4 * self.bar_length, 0.4 * self.mean_gap.value, 20 * MINUTE))

    def find_breaks(self, time):
        return [each for each in self.breaks if each.match_weekday(time) is not None]

    def predict_break(self, time):
        due = [
            each
            for each in self.find_breaks(time)
            if each.hit_rate > 0.4 and each.match_weekday(time) not in each.skipped_weekdays
        ]
        self.time, self.predicted = time, max(due, key=lambda each: each.gap, default=None)

    def record_gap(self, time):
        gap = self.gap = max(time - self.time, 0)
        self.is_long_gap = 0 < 8 * self.mean_gap.value < gap
        is_break = self.classify_gap(gap)
        shift = self.detect_shift(gap) if is_break and gap >= WEEKEND else 0
        self.before_last, self.last = self.last, self.score_breaks(gap - shift, is_break)
        if is_break and not self.last and (self.has_complete_bars() or gap - shift > 2 * HOUR):
            self.last = self.add_break(gap - shift)
        for each in self.breaks:
            each.close_time += shift
        self.mean_gap.update(8 * self.mean_gap.value if self.is_long_gap else gap)

    def classify_gap(self, gap):
        """Return whether `gap` is a break, and vote on the bar length."""
        if 0.75 * self.bar_length < gap < 1.25 * self.bar_length:
            self.votes, self.irregular_rate = min(self.votes + 1, 30), 0.99 * self.irregular_rate
            return False
        is_unusual = self.is_long_gap or (self.votes >= 6 and gap > 1.5 * self.bar_length)
        is_break = is_unusual and gap > 14 * MINUTE and 0 < self.bar_length < 5 * HOUR
        if self.bar_length and gap <= 14 * MINUTE:
            self.irregular_rate = 0.99 * self.irregular_rate + 0.01
        self.votes = max(self.votes - 0.5, 0)
        if gap and not self.votes and not is_break:
            self.bar_length = gap
        return is_break

    def detect_shift(self, gap):
        known_gap = max((each.gap for each in self.find_breaks(self.time)), default=0)
        for shift in (HOUR, -HOUR) if known_gap >= 8 * HOUR else ():
            remainder = (gap - known_gap - shift) % DAY
            if min(remainder, DAY - remainder) <= self.get_tolerance():
                return shift
        return 0

    def score_breaks(self, gap, is_break):
        matched = None
        for each in self.find_breaks(self.time):
            weekday = each.match_weekday(self.time)
            if is_break and (gap >= WEEKEND or each.gap < WEEKEND):
                each.hit_rate, each.expiry_time = (1 + each.hit_rate) / 2, self.time + 28 * DAY
                each.skipped_weekdays.discard(weekday)
                if (gap >= WEEKEND) == (each.gap >= WEEKEND):
                    matched, each.gap = each, gap
            elif weekday not in each.skipped_weekdays:
                each.hit_rate /= 2
                each.skipped_weekdays.add(weekday)
        return matched

    def add_break(self, gap):
        steps = gap / (self.bar_length if self.votes >= 6 else self.mean_gap.value)
        hit_rate, expiry_time = 0.5 if steps > 8 else 0.25, self.time + 20 * gap
        new = SessionBreak(
            self.time, self.get_tolerance(), gap, hit_rate, expiry_time, steps**0.25, 2
        )
        if gap >= WEEKEND:
            new.skipped_weekdays = set(range(1, 7))
        for each in self.breaks:
            is_near = any(each.match_weekday(self.time + x) is not None for x in (-HOUR, 0, HOUR))
            is_shorter = gap > 0.75 * each.gap and (gap >= WEEKEND or each.gap < WEEKEND)
            if is_near and is_shorter and each.hit_rate > 0.4:
                new.factor, new.count = each.factor * (gap / each.gap) ** 0.1, min(each.count, 4)
        if len(self.breaks) < 8:
            self.breaks.append(new)
        else:
            self.breaks[min(range(8), key=lambda i: self.breaks[i].expiry_time)] = new
        return new
