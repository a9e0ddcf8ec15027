// The Kafka topics and SQL queries that feed a model.

import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, count, duration, plural } from "../format.js";
import { TEXT, badge, card, muted, table } from "../parts.js";

const SOURCES_LIFE_MS = 10_000;
const TYPES = { kafka: "Kafka", sql: "SQL" };

export const getSources = async () => (await get("v1/sources", {}, SOURCES_LIFE_MS)).sources;

export function sourcesCard(sources, title = "Sources", note = "From the server's config file") {
  const line = (text) => h("div", { class: "muted" }, text);
  const state = ({ state: now, accepted, last_error: error, last_rejected: [rejected] }) => [
    badge(rejected && !accepted ? "failing" : now),
    error && line(`Last error, ${ago(error.at)}: ${error.detail}`),
    rejected && line(`Last rejected, at ${rejected.where}: ${[rejected.field, rejected.detail].join(" ").trim()}`),
  ];
  const lag = ({ lag_records: records, lag_seconds: seconds }) =>
    records != null ? plural(records, "record") : seconds != null && duration(seconds);
  const columns = [
    ["Source", ({ name, model, kind, type }) => [name, muted(`${kind} of ${model} from ${TYPES[type]}`)]],
    ["State", state, TEXT],
    ["Behind by", lag],
    ["Accepted", ({ accepted }) => count(accepted)],
    ["Rejected", ({ rejected }) => count(rejected)],
  ];
  return card(title, note, table(title, columns, sources));
}
