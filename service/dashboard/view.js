// What is being looked at. It lives in the URL's query, so that every view can be linked to.

const NAMES = [
  "model",
  "tab",
  "window",
  "start",
  "end",
  "version",
  "class",
  "weigh",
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
// The address's fragment records what a pinned period's figures rested on, so that a link can tell what has changed.
let fragment = location.hash;
let isFragmentOwn = false; // whether this page wrote it, rather than a link that was opened
let pendingWrite;
let changed;
let leftAt = null;

export const currentView = () => view;
const address = () => urlOf(view) + fragment;

/**
 * Returns the facts that the opened link recorded about `target`. If it recorded none, the address takes `facts`, and
 * null is returned.
 */
export function recordedFacts(target, facts) {
  if (urlOf(target) !== urlOf(view)) return null;
  const recorded = Object.fromEntries(new URLSearchParams(fragment.slice(1)));
  if (!isFragmentOwn && Object.keys(facts).some((name) => name in recorded)) return recorded;
  [fragment, isFragmentOwn] = [`#${new URLSearchParams(facts)}`, true];
  if (fragment !== location.hash) writeSoon();
  return null;
}

function writeSoon() {
  clearTimeout(pendingWrite);
  pendingWrite = setTimeout(() => history.replaceState(null, "", address()), WRITE_DELAY_MS);
}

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
    [fragment, isFragmentOwn] = [location.hash, false];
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
  history.replaceState({ top: scrollY }, "", address());
  if (urlOf(next) !== urlOf(view)) history.pushState(null, "", urlOf(next));
  view = fromQuery(location.search);
  fragment = location.hash;
  changed();
}

/** Changes the view in place, as a slider or a search box does. */
export function adjust(changes) {
  view = { ...view, ...changes };
  fragment = "";
  writeSoon();
  changed();
}

// An empty `group` names the events that have no value, as it does in the API.
function isGiven(name, value) {
  return Boolean(value) || (name === "group" && value === "");
}

export function urlOf(target) {
  const given = NAMES.filter((name) => isGiven(name, target[name]));
  const query = new URLSearchParams(given.map((name) => [name, target[name]]));
  for (const segment of target.segment ?? []) query.append("segment", segment);
  return String(query) ? `?${query}` : "./";
}

function fromQuery(search) {
  const query = new URLSearchParams(search);
  const given = NAMES.filter((name) => isGiven(name, query.get(name)));
  const single = Object.fromEntries(given.map((name) => [name, query.get(name)]));
  return { ...single, segment: query.getAll("segment") };
}

/** The API's parameters for the events that a view is about, and for how they are counted. */
export function scopeOf({ window, start, end, version, segment, class: className, weigh }) {
  const period = start || end ? { start, end } : { window: window ?? "24h" };
  return { ...period, version, segment, class: className, weigh };
}

/** A tab of the same model, about the same events. */
export function onTab({ model, window, start, end, version, segment, class: className, weigh, threshold }, tab, more) {
  return { model, window, start, end, version, segment, class: className, weigh, threshold, tab, ...more };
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
