// What is being looked at. It lives in the URL's query, so that every view can be linked to.

const NAMES = [
  "model",
  "tab",
  "window",
  "start",
  "end",
  "version",
  "class",
  "threshold",
  "by",
  "candidate",
  "baseline",
  "rule",
  "group",
  "alert",
  "edit",
  "rows",
  "search",
  "page",
];
// Browsers refuse to change the URL as often as a slider moves.
const WRITE_DELAY_MS = 150;

let view = fromQuery(location.search);
let pendingWrite;
let changed;
let leftAt = null;

export const currentView = () => view;

/** How far down the page was when it was left, if Back or Forward has just returned to it. Told once. */
export function takeScroll() {
  const top = leftAt;
  leftAt = null;
  return top;
}

export function watchView(listener) {
  changed = listener;
  // The browser would scroll before the content is back.
  history.scrollRestoration = "manual";
  addEventListener("popstate", ({ state }) => {
    clearTimeout(pendingWrite);
    leftAt = state?.top ?? null;
    view = fromQuery(location.search);
    changed();
  });
  addEventListener("click", (event) => {
    const link = event.target.closest("a[data-view]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(fromQuery(link.search));
  });
}

/** Moves to a view, as a step that the Back button undoes. */
export function go(next) {
  clearTimeout(pendingWrite);
  history.replaceState({ top: scrollY }, "", urlOf(view));
  if (urlOf(next) !== urlOf(view)) history.pushState(null, "", urlOf(next));
  view = fromQuery(location.search);
  changed();
}

/** Changes the view in place, as a slider or a search box does. */
export function adjust(changes) {
  view = { ...view, ...changes };
  clearTimeout(pendingWrite);
  pendingWrite = setTimeout(() => history.replaceState(null, "", urlOf(view)), WRITE_DELAY_MS);
  changed();
}

export function urlOf(target) {
  const query = new URLSearchParams(NAMES.filter((name) => target[name]).map((name) => [name, target[name]]));
  for (const segment of target.segment ?? []) query.append("segment", segment);
  return String(query) ? `?${query}` : "./";
}

function fromQuery(search) {
  const query = new URLSearchParams(search);
  const single = Object.fromEntries(NAMES.map((name) => [name, query.get(name) || undefined]));
  return { ...single, segment: query.getAll("segment") };
}

/** The API's parameters for the events that a view is about. */
export function scopeOf({ window, start, end, version, segment, class: className }) {
  const period = start || end ? { start, end } : { window: window ?? "24h" };
  return { ...period, version, segment, class: className };
}

/** A tab of the same model, about the same events. */
export function onTab({ model, window, start, end, version, segment, class: className, threshold }, tab, more) {
  return { model, window, start, end, version, segment, class: className, threshold, tab, ...more };
}

export const overPeriod = (target, start, end) => ({ ...target, window: undefined, start, end });
export const overWindow = (target, window) => ({ ...target, window, start: undefined, end: undefined });

/** Narrowed to one value of a segment key; with no value, widened to all of them. */
export function inSegment(target, key, value) {
  const others = (target.segment ?? []).filter((pair) => !pair.startsWith(`${key}:`));
  return { ...target, segment: value ? [...others, `${key}:${value}`] : others };
}

/** The same, where `by` may also be `version` or `class`, as in a rule's `for_each`. */
export const narrowed = (target, by, value) =>
  by === "version" || by === "class" ? { ...target, [by]: value || undefined } : inSegment(target, by, value);
