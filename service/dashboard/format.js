// Numbers, times and metric names as people read them. Times are in UTC, as in the API and in alerts.

export const METRICS = {
  recall: "Recall",
  precision: "Precision",
  f1: "F1",
  accuracy: "Accuracy",
  specificity: "Specificity",
  fpr: "False positive rate",
  balanced_accuracy: "Balanced accuracy",
  mcc: "MCC",
  average_precision: "Average precision",
  roc_auc: "ROC AUC",
  flag_rate: "Flag rate",
  score_shift: "Score shift",
  prediction_silence: "Time without predictions",
  label_silence: "Time without labels",
  data: "Problems of the data",
};

/** Whether a metric can count each event by its amount. The others always count events, or count nothing. */
export const isWeighable = (metric) => !/^flag_rate$|_silence$|^data$/.test(metric);

/** Such as "Recall by amount". `weigh` is that of a view, a rule or a reply. */
export const metricName = (metric, weigh) =>
  (METRICS[metric] ?? metric) + (weigh && isWeighable(metric) ? " by amount" : "");

// From this size on, a fraction of an amount only lengthens the figure.
const WHOLE_AMOUNTS_FROM = 1000;
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];
const ISO_TIME = /(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)(?::\d\d(?:\.\d+)?)?(Z|\+00:00)?/g;
// The server's advice names settings and routes, which the screens offer under other names.
const SCREEN_WORDS = [
  [/set `labels\.unlabelled`[^.]*/g, "say on the Labels screen how your labels come"],
  [/`labels\.horizon`/g, "the label horizon on the Labels screen"],
  [/reset the rule `data`/g, "accept this problem"],
];
const SECONDS = { s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 };
const DATE = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", day: "numeric", month: "short", year: "numeric" });

/** Three decimals, or as many as keep a value from passing for exactly 0 or 1. */
export function ratio(value) {
  if (value !== 0 && Math.abs(value) < 0.0005) return value.toPrecision(1);
  let digits = 3;
  while (value < 1 && Number(value.toFixed(digits)) === 1 && digits < 10) digits += 1;
  return value.toFixed(digits);
}

export function count(value) {
  const digits = Math.abs(value) < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 2 };
  return value.toLocaleString("en-US", digits);
}

/** A sum of amounts, with no currency, since none is known. */
export const amount = (value) => count(Math.abs(value) < WHOLE_AMOUNTS_FROM ? value : Math.round(value));

/** An estimated sum, whose fraction would claim more than is known. */
export const whole = (value) => count(Math.round(value));

/** Three significant digits, since positives can be as rare as one in a million. */
export const rate = (share) => share.toLocaleString("en-US", { style: "percent", maximumSignificantDigits: 3 });

/** Writes one of a reply's sums, which are of amounts under `weigh` and of events otherwise. */
export const total = (value, weigh) => (weigh ? amount : count)(value);

/** The same inside a sentence, where a bare number would pass for a number of events. */
export const totalWords = (value, weigh) => (weigh ? `an amount of ${amount(value)}` : count(value));

export const range = ([low, high], write = ratio) => `${write(low)} to ${write(high)}`.replaceAll("-", "−");
export const signed = (value, write = ratio) => (value > 0 ? "+" : value < 0 ? "−" : "") + write(Math.abs(value));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const sentence = (text) => capital(readable(text)) + (/[.?]$/.test(text) ? "" : ".");

/** A metric's name inside a sentence. */
export const named = (metric, weigh) =>
  metricName(metric, weigh).replace(/^[A-Z](?=[a-z])/, (first) => first.toLowerCase());

/** The server words its messages for a terminal. */
export const readable = (text) =>
  SCREEN_WORDS.reduce((words, pair) => words.replace(...pair), text)
    .replace(/`([^`]+)`/g, "“$1”")
    .replace(ISO_TIME, (whole, date, time, zone) => {
      const parsed = Date.parse(`${date}T${time}Z`);
      return Number.isNaN(parsed) ? whole : moment(parsed) + (zone ? " UTC" : "");
    });

/** Compares names as people sort them, so that 2 comes before 10. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** Drops case and accents, for searching. */
export const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** A notification begins with its model's name, which that model's page need not repeat. */
export const onOwnPage = (text, { name }) =>
  text.startsWith(`${name}: `) ? sentence(text.slice(name.length + 2)) : readable(text);

export function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  return share < 1 && share > 0.999 ? ">99.9%" : `${Number((100 * share).toFixed(1))}%`;
}

export function duration(seconds) {
  const [unit, size] = UNITS.find(([, length]) => seconds >= length) ?? UNITS.at(-1);
  return `${Number((seconds / size).toFixed(size > 1 && seconds < 10 * size ? 1 : 0))} ${unit}`;
}

/** Of a duration as the API writes it, such as 1h30m. */
export const secondsIn = (text) =>
  [...text.matchAll(/(\d+)([smhdw])/g)].reduce((sum, [, number, unit]) => sum + number * SECONDS[unit], 0);

export const day = (time) => DATE.format(new Date(time));
export const iso = (time) => new Date(time).toISOString();
export const clock = (time) => `${iso(time).slice(11, 19)} UTC`;
export const moment = (time) => `${day(time)}, ${iso(time).slice(11, 16)}`;

export function period(start, end) {
  if ([start, end].every((time) => iso(time).slice(11, 16) === "00:00")) {
    const last = day(new Date(end) - 1);
    return day(start) === last ? last : `${day(start)} to ${last}`;
  }
  const sameDay = iso(start).slice(0, 10) === iso(end).slice(0, 10);
  return `${moment(start)} to ${sameDay ? iso(end).slice(11, 16) : moment(end)} UTC`;
}

export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  if (seconds > 30 * 86_400) return `on ${day(time)}`;
  return seconds < 60 ? "just now" : `${duration(seconds < 3600 ? seconds - (seconds % 60) : seconds)} ago`;
}
