// The pieces that the views are made of.

import { h } from "./dom.js";
import { count, metricName, range, ratio, sentence } from "./format.js";
import { currentView, urlOf } from "./view.js";

const STATES = {
  firing: "Firing",
  pending: "Pending",
  stale: "Stale",
  ok: "OK",
  insufficient_data: "Not judged yet",
  resolved: "Resolved",
  attention: "Needs attention",
  learning: "Learning",
  running: "Running",
  failing: "Failing",
  stopped: "Stopped",
};
const FIRST_ROWS = 50;

export const link = (view, content, attributes) =>
  h("a", { href: urlOf(view), "data-view": true, ...attributes }, content);
export const badge = (state) => h("span", { class: `badge ${state}` }, STATES[state] ?? state);
export const notice = (content, tone = "warn") => h("div", { class: `notice ${tone}` }, content);
export const muted = (...content) => h("span", { class: "muted" }, content);
export const stack = (...content) => h("div", { class: "stack" }, content);
export const pair = (...content) => h("div", { class: "pair" }, content);
export const blank = (reason) => h("p", { class: "blank" }, sentence(reason));
export const row = (...content) => h("div", { class: "row" }, content);
export const message = (title, ...content) => h("section", { class: "card message" }, h("h2", null, title), content);
export const warnings = (texts) =>
  texts.length > 0 && notice([...new Set(texts)].map((text) => h("p", null, sentence(text))));

export function card(title, note, ...content) {
  const head = h("header", null, h("h2", null, title), note && h("p", { class: "muted" }, note));
  return h("section", { class: "card" }, head, content);
}

/** What a section opens with: its answer in a sentence, and then the grounds. */
export function answer(tone, headline, ...content) {
  return h("section", { class: `card answer ${tone}`, "aria-label": "In short" }, h("h2", null, headline), content);
}

/** A figure, or why it is not known. */
export function figure(value, reason, write = ratio) {
  if (value != null) return write(value);
  return h(
    "span",
    { class: "undefined", tabindex: 0, "data-reason": sentence(reason ?? "too little data") },
    "unknown",
  );
}

export const metric = (quality, name) => figure(quality[name], quality.undefined[name]);

export function tile(label, value, ...notes) {
  const lines = notes.filter(Boolean).map((note) => h("dd", { class: "note" }, note));
  return h("div", { class: "tile" }, h("dt", null, label), h("dd", { class: "value" }, value), lines);
}

export const tiles = (...content) => h("dl", { class: "tiles" }, content);

/** `words` may give another `label`, and a further `note`. */
export function metricTile(quality, name, words = {}) {
  const interval = quality.intervals[name];
  const reason = quality.undefined[name];
  const value = quality[name] == null ? h("span", { class: "undefined" }, "unknown") : ratio(quality[name]);
  const spread = interval && `95%: ${range(interval)}`;
  const seen = quality.labelled?.[name];
  const differs = seen != null && (quality[name] == null || ratio(seen) !== ratio(quality[name]));
  const labelled = differs && `Labelled rows alone: ${ratio(seen)}`;
  const why = reason && sentence(reason);
  const { label = metricName(name, quality.weigh), note } = words;
  return tile(label, value, spread, labelled, binning(quality.bounds[name]), why, note);
}

/** Only where binning may have changed the digits on show. Rounded outwards, so that it stays certain. */
function binning(bounds) {
  const [low, high] = bounds ?? [0, 0];
  if (high - low < 0.001) return null;
  return `Binned; exact is ${range([Math.floor(low * 1000) / 1000, Math.ceil(high * 1000) / 1000])}`;
}

/** Columns are [heading, cell of a row, attributes?]. The first is the row's heading. */
export function table(label, columns, rows) {
  const whole = currentView().rows === "all" || rows.length <= FIRST_ROWS;
  const head = columns.map(([heading, , attributes]) => h("th", { scope: "col", ...attributes }, heading));
  // On a phone, each cell is shown under its heading.
  const line = (entry) =>
    columns.map(([heading, cell, attributes], at) =>
      h(at ? "td" : "th", { ...(at ? { "data-label": heading } : { scope: "row" }), ...attributes }, cell(entry)),
    );
  const body = (whole ? rows : rows.slice(0, FIRST_ROWS)).map((entry) => h("tr", null, line(entry)));
  return [
    scroller(label, h("table", { class: "rows" }, h("thead", null, h("tr", null, head)), h("tbody", null, body))),
    !whole && h("p", { class: "more" }, link({ ...currentView(), rows: "all" }, `Show all ${count(rows.length)}`)),
  ];
}

export const TEXT = { class: "text" };

export const scroller = (label, content) =>
  h("div", { class: "scroller", role: "region", "aria-label": label, tabindex: 0 }, content);

/** A share and its interval, on a scale from 0 to 1. */
export function gauge(quality, name) {
  const value = quality[name];
  if (value == null) return metric(quality, name);
  return gauged(quality.intervals[name] ?? [value, value], value);
}

/** With no `value`, it shows the interval alone. */
export function gauged([low, high], value) {
  const [words, isBare] = [range([low, high]), value == null];
  const style = `--low:${low};--high:${high};--value:${value ?? 0}`;
  const bar = h("span", { class: isBare ? "gauge bare" : "gauge", style, role: "img", "aria-label": `95%: ${words}` });
  return h("span", { class: "gauged", title: `95%: ${words}` }, bar, isBare ? words : ratio(value));
}

/** A figure in a table, with its interval under it. */
export function withInterval(value, interval, reason, write = ratio) {
  return [figure(value, reason, write), value != null && interval && h("small", null, range(interval, write))];
}

/** Options are [value, text]. A value that is not among them, as from an old link, is added. */
export function select(label, options, value, choose) {
  const all = options.some(([known]) => known === value) ? options : [...options, [value, value]];
  const entries = all.map(([known, text]) => h("option", { value: known }, text));
  const control = h("select", { value, onchange: (event) => choose(event.target.value) }, entries);
  return h("label", { class: "field" }, h("span", null, label), control);
}

/** Choices are [text, view, whether it is the current one]. */
export function pills(label, choices) {
  const links = choices.map(([text, view, current]) => link(view, text, { "aria-current": current && "true" }));
  return h("nav", { class: "pills", "aria-label": label }, links);
}

/** For a view whose own state has changed. */
export const redraw = () => dispatchEvent(new Event("refresh"));
