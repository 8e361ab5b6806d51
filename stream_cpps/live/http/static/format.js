// Numbers and times as text. A missing value is a dash.

export const MISSING = "–";

function createFormatter(options) {
  const { format } = new Intl.NumberFormat("en-US", options);
  return (value) => (value == null ? MISSING : format(value));
}

const PERCENT = { style: "percent", minimumFractionDigits: 1, signDisplay: "negative" };
export const formatCount = createFormatter({ maximumFractionDigits: 0 });
export const formatPercent = createFormatter(PERCENT);
export const formatWeight = createFormatter({
  style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1,
  minimumSignificantDigits: 2, maximumSignificantDigits: 2, roundingPriority: "morePrecision",
});
export const formatLevel = createFormatter({ style: "percent", maximumFractionDigits: 4 });
export const formatQuantity = createFormatter({
  maximumFractionDigits: 0, maximumSignificantDigits: 6, roundingPriority: "morePrecision",
});
export const formatPrice = createFormatter({
  minimumFractionDigits: 2, maximumFractionDigits: 2,
  minimumSignificantDigits: 5, maximumSignificantDigits: 5, roundingPriority: "morePrecision",
});
export const formatAmount = createFormatter({
  maximumFractionDigits: 0, maximumSignificantDigits: 3, roundingPriority: "morePrecision",
});
const SIGNED = { minimumSignificantDigits: 2, maximumSignificantDigits: 2, signDisplay: "exceptZero" };
const PRECISE = { ...SIGNED, minimumFractionDigits: 2, maximumFractionDigits: 2, roundingPriority: "morePrecision" };
export const formatReturn = createFormatter({ ...PRECISE, style: "percent" });
export const formatDifference = createFormatter(PRECISE);
export const formatAxisValue = createFormatter({ maximumSignificantDigits: 10, signDisplay: "negative" });

export function formatTime(time) {
  return new Date(time).toISOString().slice(0, 19).replace("T", " ");
}

export function formatDuration(seconds) {
  if (seconds == null) return MISSING;
  const units = [[31_557_600, "years"], [86_400, "days"], [3600, "h"], [60, "min"], [1, "s"]];
  const unit = units.find(([length]) => Math.abs(seconds) >= length);
  return unit ? `${(seconds / unit[0]).toFixed(1)} ${unit[1]}` : `${Math.round(seconds * 1000)} ms`;
}

export function pluralise(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}
