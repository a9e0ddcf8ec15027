// One model: its heading, tabs and filters, around the section that is open.

import { ApiError, get, modelPath } from "../api.js";
import { h } from "../dom.js";
import { moment, plural, sentence } from "../format.js";
import { badge, link, message, muted, warnings } from "../parts.js";
import { worstFirst } from "../rules.js";
import { overWindow, scopeOf } from "../view.js";
import { alertsSection } from "./alerts.js";
import { banners } from "./banners.js";
import { segmentsSection, versionsSection } from "./breakdown.js";
import { calibrationSection } from "./calibration.js";
import { classesSection } from "./classes.js";
import { filters } from "./filters.js";
import { labelsSection } from "./labels.js";
import { facts } from "./overview.js";
import { summarySection } from "./summary.js";
import { thresholdSection } from "./threshold.js";
import { welcome } from "./welcome.js";

const USUAL_BACKLOG = 100;

// `alone` sections have something to show when the window holds no events.
const TABS = [
  { title: "Summary", section: summarySection },
  { name: "threshold", title: "Threshold", section: thresholdSection },
  { name: "classes", title: "Classes", section: classesSection, applies: (model) => model.seen_classes.length },
  { name: "segments", title: "Segments", section: segmentsSection },
  { name: "versions", title: "Versions", section: versionsSection, applies: (model) => model.versions.length },
  { name: "calibration", title: "Calibration", section: calibrationSection },
  { name: "labels", title: "Labels", section: labelsSection, alone: true },
  { name: "alerts", title: "Alerts", section: alertsSection, alone: true },
];

export async function modelPage(view) {
  const [model, listed] = await Promise.all([get(modelPath(view.model)), get(modelPath(view.model, "alerts"))]);
  const alerts = worstFirst(listed.alerts);
  const tabs = TABS.filter(({ applies }) => !applies || applies(model));
  const tab = tabs.find(({ name }) => name === view.tab) ?? tabs[0];
  const content = await sectionOf(tab, { model, alerts, view, scope: scopeOf(view) }).catch((error) => {
    if (!(error instanceof ApiError) || error.status !== 422) throw error;
    const reset = link({ model: model.name, tab: tab.name }, "Clear the filters", { class: "button" });
    return message("This view cannot be shown", h("p", null, sentence(error.message)), reset);
  });
  const tabLink = ({ name, title }) =>
    link({ ...view, tab: name, rows: undefined }, title, { "aria-current": name === tab.name && "page" });

  return h(
    "div",
    { class: "stack", "data-key": `model ${model.name}` },
    h(
      "div",
      { class: "heading" },
      h("h1", null, link({}, "Models"), h("span", { class: "slash" }, "/"), model.name),
      alerts.length > 0 && badge(alerts[0].state),
      muted(facts(model)),
    ),
    h("nav", { class: "tabs", "aria-label": "Sections" }, tabs.map(tabLink)),
    tab.name !== "alerts" && banners(alerts, view),
    tab.name !== "alerts" && model.last_event_at && filters(model, view),
    warnings(troubles(model)),
    h("div", { class: "stack", "data-key": tab.title }, content),
  );
}

async function sectionOf(tab, context) {
  const { model, view, scope } = context;
  if (tab.name === "alerts") return tab.section(context);
  const metrics = await get(modelPath(model.name, "metrics"), scope);
  if (!metrics.rows && !tab.alone) return model.last_event_at ? nothingHere(model, view, metrics) : welcome(model);
  return [warnings(metrics.warnings), await tab.section({ ...context, metrics })];
}

function nothingHere(model, view, metrics) {
  const filtered = view.version || view.segment.length > 0;
  return message(
    "No events in this window",
    warnings(metrics.warnings),
    h("p", null, `This model's latest event is from ${moment(model.last_event_at)} UTC.`),
    h(
      "div",
      { class: "row" },
      view.window !== "all" && link(overWindow(view, "all"), "Show all time", { class: "button primary" }),
      filtered && link({ ...view, version: undefined, segment: [] }, "Clear the filters", { class: "button" }),
    ),
  );
}

function troubles({ backlog, last_event_at: last, set_aside: setAside, past_retention: tooOld }) {
  return [
    backlog > (last ? USUAL_BACKLOG : 0) && `stored, but not yet counted by a worker: ${plural(backlog, "request")}`,
    setAside > 0 && `${plural(setAside, "request")} could not be counted; the model's set-aside route says why`,
    tooOld > 0 && `${plural(tooOld, "event")} came older than the model's retention, and went uncounted`,
  ].filter(Boolean);
}
