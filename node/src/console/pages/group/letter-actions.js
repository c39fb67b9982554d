// Replaying and dropping dead letters: the chosen ones, or else all.

import { change, dryRun, get, path } from "../../core/api.js";
import { previewOf } from "../../core/body.js";
import { count, plural } from "../../core/format.js";
import { ask } from "../../ui/dialog.js";
import { column, table } from "../../ui/table.js";
import { paragraph, warning } from "../../ui/widgets.js";

/** @import { Column } from "../../ui/table.js" */

/** Small enough for a stop to take effect soon. */
const REPLAY_BATCH = 256;

/** @param {string} group */
export const deadLetterTopic = (group) => `%DLQ%${group}`;

/** @type {Column<Api.DeadLetter>[]} */
const CHOSEN = [column("Topic", (letter) => letter.topic, "short"), column("Body", previewOf, "rest mono")];

/** @param {string} group @param {Api.DeadLetter[]} [chosen] */
export function replay(group, chosen) {
  const url = path`v1/groups/${group}`;
  const offsets = chosen?.map((letter) => letter.offset);
  ask("Replay these dead letters?", {
    label: "Replay",
    stoppable: true,
    content: paragraph("They are delivered again, to this group alone, with their attempts reset."),
    async preview() {
      /** @type {number} */
      const total = chosen?.length ?? (await get(url)).dead_letters;
      return {
        plan: total,
        summary: [paragraph(`This replays ${plural(total, "message")}.`), chosen && table(CHOSEN, chosen)],
      };
    },
    async act(total, { stop, report }) {
      let done = 0;
      report(done, total);
      // It ends at the number agreed to, since those that fail again may already be coming back.
      while (done < total && !stop.aborted) {
        const max = Math.min(REPLAY_BATCH, total - done);
        const { replayed } = await change("POST", `${url}/dead-letters/replay`, { max, offsets }).catch((error) => {
          throw new Error(
            done > 0 ? `after ${count(done)} of ${count(total)} were replayed: ${error.message}` : error.message,
          );
        });
        if (replayed === 0) break;
        done += replayed;
        report(done, total);
      }
      if (done === total) return `Replayed ${plural(done, "message")}`;
      return `${stop.aborted ? "Stopped after replaying" : "Could replay only"} ${count(done)} of ${plural(total, "message")}`;
    },
  });
}

/** @param {string} group @param {Api.DeadLetter[]} [chosen] */
export function drop(group, chosen) {
  const url = path`v1/groups/${group}/dead-letters/drop`;
  ask("Drop these dead letters?", {
    label: "Drop",
    tone: "danger",
    content: paragraph("They can then no longer be replayed."),
    async preview() {
      const plan = chosen
        ? { offsets: chosen.map((letter) => letter.offset) }
        : { before_offset: await endOfLetters(group) };
      const { dropped, remaining } = await dryRun(url, { ...plan, dry_run: true });
      const losses = warning(`This drops ${plural(dropped, "dead letter")}, and leaves ${count(remaining)}.`);
      return { plan, summary: [losses, chosen && table(CHOSEN, chosen)] };
    },
    async act(plan) {
      return `Dropped ${plural((await change("POST", url, plan)).dropped, "dead letter")}`;
    },
  });
}

/** Fixed by the preview, so that a letter which comes after it stays. @param {string} group */
async function endOfLetters(group) {
  /** @type {Api.Topic} */
  const { queues } = await get(path`v1/topics/${deadLetterTopic(group)}`);
  return queues[0].max_offset;
}
