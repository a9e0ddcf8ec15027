// Every model with its state and trend, the worst first. Figures are fetched only for the page of cards in sight.

import { ApiError, get, modelPath } from "../api.js";
import { sparkline } from "../charts/sparkline.js";
import { h } from "../dom.js";
import { METRICS, ago, count, plural, sentence } from "../format.js";
import { badge, blank, link, metric, muted, stack } from "../parts.js";
import { severity, worstFirst } from "../rules.js";
import { getSeries, isProvisional } from "../series.js";
import { adjust, currentView } from "../view.js";
import { banners } from "./banners.js";
import { welcome } from "./welcome.js";

const PAGE = 12;
const LIST_LIFE_PER_MODEL_MS = 30;
const CARD_LIFE_PER_CARD_MS = 2500;
const DAY_MS = 86_400_000;

let modelCount = 0;

export async function overviewPage(view) {
  const life = modelCount > 100 ? modelCount * LIST_LIFE_PER_MODEL_MS : undefined;
  const [{ models }, { alerts }] = await Promise.all([get("v1/models", {}, life), get("v1/alerts", {}, life)]);
  modelCount = models.length;
  if (!models.length) return welcome();

  const worst = new Map(
    worstFirst(alerts)
      .reverse()
      .map((alert) => [alert.model, alert]),
  );
  const found = models
    .filter(({ name }) => name.toLowerCase().includes((view.search ?? "").toLowerCase()))
    .sort((one, other) => severity(worst.get(one.name)) - severity(worst.get(other.name)));
  const pages = Math.ceil(found.length / PAGE);
  const page = Math.max(Math.min(parseInt(view.page, 10) || 1, pages), 1);
  const visible = found.slice((page - 1) * PAGE, page * PAGE);
  const cardLife = visible.length * CARD_LIFE_PER_CARD_MS;
  const cards = await Promise.all(visible.map((model) => modelCard(model, worst.get(model.name), cardLife)));
  const firing = [...worst.values()].filter(({ state }) => state === "firing").length;

  return h(
    "div",
    { class: "stack", "data-key": "overview" },
    h(
      "div",
      { class: "heading" },
      h("h1", null, "Models"),
      muted(plural(models.length, "model"), firing ? `, ${count(firing)} with a firing alert` : ""),
      (models.length > PAGE / 2 || Boolean(view.search)) && searchBox(),
    ),
    banners(alerts, { tab: "alerts" }),
    stack(cards.length ? h("div", { class: "models" }, cards) : blank("no model has such a name")),
    pages > 1 && pager(view, page, pages),
  );
}

function searchBox() {
  const oninput = ({ target }) => adjust({ search: target.value, page: undefined });
  const label = "Find a model";
  return h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value: currentView().search ?? "",
    oninput,
  });
}

function pager(view, page, pages) {
  const step = (text, to) => (to >= 1 && to <= pages ? link({ ...view, page: to }, text, { class: "button" }) : null);
  const content = [step("Previous", page - 1), muted(`Page ${page} of ${pages}`), step("Next", page + 1)];
  return h("nav", { class: "row pager", "aria-label": "Pages" }, content);
}

async function modelCard(model, alert, life) {
  // An imported file is often all older than a day.
  const window = model.last_event_at && Date.now() - new Date(model.last_event_at) > DAY_MS ? "all" : undefined;
  const body = model.last_event_at ? await figures(model, window, life).catch(refusal) : blank("no events yet");
  return h(
    "article",
    { class: `card model ${alert?.state ?? ""}`, "data-key": model.name },
    h("header", null, h("h2", null, link({ model: model.name, window }, model.name)), alert && badge(alert.state)),
    h("p", { class: "muted" }, facts(model)),
    body,
  );
}

export function facts({ task, seen_classes: classes, versions, last_event_at: last }) {
  return [
    task && sentence(task).slice(0, -1),
    classes.length > 1 && `${count(classes.length)} classes`,
    versions.length > 1 && plural(versions.length, "version"),
    last && `last event ${ago(last)}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

async function figures(model, window, life) {
  const metrics = await get(modelPath(model.name, "metrics"), { window }, life);
  const series = await getSeries(model, { window }, metrics, 26, life);
  const entry = (name) => h("div", null, h("dt", null, METRICS[name]), h("dd", null, metric(metrics, name)));
  const notes = [plural(metrics.rows, "event"), metrics.average, isProvisional(metrics) && "provisional"];
  return [
    h("dl", null, ["recall", "precision", "average_precision"].map(entry)),
    sparkline(series) ?? blank(metrics.undefined.recall ?? "no recall to show"),
    h(
      "footer",
      null,
      muted(window ? "Recall, all time" : "Recall, last 24 h"),
      muted(notes.filter(Boolean).join(" · ")),
    ),
  ];
}

/** One model's trouble, such as having just been deleted, leaves the other cards standing. */
function refusal(error) {
  if (!(error instanceof ApiError) || error.isOutage || error.status === 401) throw error;
  return blank(error.message);
}
