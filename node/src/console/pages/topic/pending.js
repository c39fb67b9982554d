// The messages that have no offset yet: delayed ones, and halves of undecided transactions.

import { change, get, path } from "../../core/api.js";
import { previewOf } from "../../core/body.js";
import { ask } from "../../ui/dialog.js";
import { paged } from "../../ui/live.js";
import { column, table } from "../../ui/table.js";
import { button, card, empty, facts, paragraph, when } from "../../ui/widgets.js";
import { showMessage } from "../message/detail.js";
import { lookUpForm, lookUpOf } from "./lookup.js";

/** @import { Column } from "../../ui/table.js" */

const PAGE_ROWS = 50;

/** @type {Record<"delayed" | "half", Column<Api.Pending>[]>} */
const COLUMNS = {
  delayed: [
    column("Due", (message) => when(message.due_at)),
    column("Sent", (message) => when(message.sent_at), "muted minor"),
  ],
  half: [
    column("Sent", (message) => when(message.sent_at)),
    column("Producer group", (message) => message.producer_group, "minor short"),
    column("Checks", (message) => message.checks, "number minor"),
  ],
};

/** @type {Column<Api.Pending>[]} */
const CONTENT = [
  column("Keys", (message) => message.keys?.join(", "), "minor short"),
  column(
    "Body",
    (message) =>
      button(previewOf(message), () => showMessage("Pending message", message, waitOf(message)), "plain mono"),
    "rest",
  ),
];

/** @param {import("./page.js").Context} context @param {"delayed" | "half"} kind */
export function pendingTab({ signal, name, query, subject }, kind) {
  const lookUp = lookUpOf(query);
  /** @param {string | undefined} after */
  const load = async (after) => {
    /** @type {{messages: Api.Pending[], next?: string}} */
    const { messages, next } = await get(path`v1/topics/${name}/${kind}`, { ...lookUp, max: PAGE_ROWS, after });
    return { items: messages, next };
  };
  /** @type {Column<Api.Pending>} */
  const controls = column(
    "",
    (message) =>
      verdictsFor(name, message).map((verdict) => [
        " ",
        button(verdict.label, () => decide(message, verdict), `small ${verdict.tone}`),
      ]),
    "controls",
  );
  const list = paged(signal, load, (messages, pager) => {
    const columns = [...COLUMNS[kind], ...CONTENT, ...(subject.value?.rights.produce ? [controls] : [])];
    return card(null, [
      messages.length > 0 ? table(columns, messages) : empty(`No ${kind} message${lookUp ? " matches" : "s"}`),
      pager,
    ]);
  });
  return [lookUpForm(query, "Find"), list];
}

/** @param {Api.Pending} message */
function waitOf(message) {
  return {
    Sent: when(message.sent_at),
    Due: when(message.due_at),
    "For queue": message.queue,
    "Producer group": message.producer_group,
    Checks: message.checks,
    "Next check": when(message.next_check_at),
  };
}

/** @typedef {{label: string, tone: string, effect: string, done: string, url: string, body?: unknown}} Verdict */

/** @param {string} topic @param {Api.Pending} message @returns {Verdict[]} */
function verdictsFor(topic, { recall_handle, transaction_id }) {
  const effect = "It is deleted, and no consumer will get it.";
  if (!transaction_id)
    return [
      {
        label: "Recall",
        tone: "danger",
        effect,
        done: "Recalled",
        url: path`v1/topics/${topic}/recall`,
        body: { recall_handle },
      },
    ];
  const url = path`v1/transactions/${transaction_id}`;
  return [
    {
      label: "Commit",
      tone: "",
      effect: "Consumers will get it, whatever its producer decides.",
      done: "Committed",
      url: `${url}/commit`,
    },
    { label: "Roll back", tone: "danger", effect, done: "Rolled back", url: `${url}/rollback` },
  ];
}

/** @param {Api.Pending} message @param {Verdict} verdict */
function decide(message, { label, tone, effect, done, url, body }) {
  ask(`${label} this message?`, {
    label,
    tone: tone || "primary",
    content: [
      facts({ Id: message.id, Keys: message.keys?.join(", "), ...waitOf(message), Body: previewOf(message) }),
      paragraph(effect),
    ],
    async act() {
      await change("POST", url, body);
      return `${done} the message`;
    },
  });
}
