// The Review screen: the review on show, and the intervals that its answers narrow. It shows no score and no verdict.

import { ApiError, get, modelPath } from "../api.js";
import { h } from "../dom.js";
import { count, period, range, sentence, whole } from "../format.js";
import { blank, card, figure, gauged, link, message, muted, row, table } from "../parts.js";
import { Batch } from "../reviews/batch.js";
import { onTab, scopeOf } from "../view.js";
import { exampleSettings } from "./examples.js";
import { filters } from "./filters.js";
import { reviewDesk } from "./review-desk.js";

const MOST_CLASSES = 8; // whose intervals are shown together, as each takes a request
const CLASS_LIFE_MS = 10_000;

const firstSeen = new Map(); // by model and filters: the intervals when the page first showed them

export async function reviewSection(context) {
  const { model, access, view, scope } = context;
  if (!access.review) {
    return message("Your token may not review", h("p", null, "Reviews need a token with the review or admin right."));
  }
  const batch = new Batch(model.name, scope.class);
  const { classes } = access.label_names;
  const compared = scope.class ? [] : classes.slice(0, MOST_CLASSES);
  const read = (more, life) => get(modelPath(model.name, "reviews"), { ...scope, ...more }, life);
  let reply, byClass;
  try {
    reply = await read();
    [byClass] = await Promise.all([
      Promise.all(compared.map(async (name) => [name, await read({ class: name }, CLASS_LIFE_MS)])),
      batch.check(),
    ]);
  } catch (error) {
    if (!(error instanceof ApiError) || error.status !== 409) throw error;
    return notReviewable(context, error);
  }
  const { todo, skipped } = batch.state;
  const hasLinks = access.read ? model.example_url : [...reply.reviews, ...todo, ...skipped].every(({ url }) => url);
  return [
    reviewDesk({ batch, scope, names: access.label_names, open: reply.reviews }),
    !hasLinks && linkAdvice(context),
    card(
      "What reviews buy",
      `95% intervals · ${period(reply.start, reply.end)}`,
      h("div", { class: "stack intervals" }, byClass.length ? classIntervals(context, byClass) : outlook(reply, scope)),
      classes.length > MOST_CLASSES && !view.class && muted("Choose a class above to see any of the others."),
    ),
  ];
}

/** The whole page for a token that may only review. It cannot list versions or segments, so a link must name them. */
export async function reviewerPage(linked, access) {
  const view = { ...onTab(linked, "review"), threshold: undefined, weigh: undefined };
  const scope = scopeOf(view);
  const model = {
    name: view.model,
    seen_classes: access.label_names.classes,
    versions: view.version ? [view.version] : [],
    segments: Object.fromEntries(view.segment.map((pair) => [pair.split(":")[0], []])),
  };
  // The section says why a model cannot be reviewed.
  const reply = await get(modelPath(model.name, "reviews"), scope).catch((error) => {
    if (error.status !== 409) throw error;
  });
  const content = await reviewSection({ model, access, view, scope });
  return h(
    "div",
    { class: "stack", "data-key": `reviewer ${model.name}` },
    h("div", { class: "heading" }, h("h1", null, model.name), muted("Your token may only review.")),
    reply && filters(model, view, reply, []),
    content,
  );
}

function notReviewable(context, { message: reason, field }) {
  const { access, view } = context;
  const toLabels = link(onTab(view, "labels"), "Say how your labels come", { class: "button" });
  const fix = { "labels.unlabelled": toLabels, examples: exampleSettings(context) }[field];
  return message("This model cannot be reviewed", h("p", null, sentence(reason)), access.read && row(fix));
}

function linkAdvice(context) {
  const { admin, declared_settings: isDeclared } = context.access;
  const text = "To open each event in your own tool, ";
  if (admin && !isDeclared) return row(muted(text, "set its address here:"), exampleSettings(context));
  const where = isDeclared ? "set “example_url” in the server's config file." : "ask an admin to set “example_url”.";
  return muted(text, where);
}

/** Returns the intervals as they first stood, if they have changed since. */
function earlierIntervals({ model, outlook: [now] }, scope) {
  const key = JSON.stringify([model, scope]);
  if (!firstSeen.get(key)) firstSeen.set(key, now);
  const first = firstSeen.get(key);
  return now && JSON.stringify(first) !== JSON.stringify(now) && first;
}

/** Columns for rows of [heading, intervals, why they are unknown]. */
function intervalColumns(heading) {
  const cell = (name, write) => ([, intervals, reason]) => figure(intervals?.[name], reason, write);
  return [
    [heading, ([text]) => text],
    ["Recall", cell("recall", gauged)],
    ["Misses", cell("fn", (interval) => range(interval, whole))],
    ["Precision", cell("precision", range)],
  ];
}

function outlook(reply, scope) {
  const earlier = earlierIntervals(reply, scope);
  if (!reply.outlook.length) return blank(reply.reason);
  const heading = (more) => (more ? `With ${count(more)} more` : h("strong", null, "Now"));
  const rows = reply.outlook.map((one) => [heading(one.count), one]);
  return table("Intervals", intervalColumns("Reviews"), earlier ? [["When you began", earlier], ...rows] : rows);
}

function classIntervals({ view }, byClass) {
  const rows = byClass.map(([name, reply]) => [link({ ...view, class: name }, name), reply.outlook[0], reply.reason]);
  const hint = muted("Choose a class to see what more reviews would buy.");
  return [table("Intervals", intervalColumns("Class"), rows), hint];
}
