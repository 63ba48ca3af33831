// Modal dialogs.

import { messageOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { refreshNow } from "../lib/live.js";
import { button } from "./parts.js";

/**
 * @param {string} title
 * @param {Child} body
 * @param {HTMLButtonElement} [submit]
 */
export function showDialog(title, body, submit) {
  const close = button(submit ? "Cancel" : "Close", () => dialog.close());
  const form = h(
    "form",
    { class: "stack" },
    h("h2", { id: "dialog-title" }, title),
    body,
    h("div", { class: "row" }, close, submit),
  );
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" }, form);
  dialog.onclose = () => dialog.remove();
  document.body.appendChild(dialog).showModal();
  return { dialog, form };
}

/**
 * A button that says what a change will do, and makes it once a person agrees.
 * @param {object} change
 * @param {string} change.label
 * @param {string} change.title
 * @param {string} change.effect
 * @param {boolean} [change.needsReason]
 * @param {boolean} [change.dangerous]
 * @param {(reason: string) => Promise<unknown>} change.run
 */
export function changeButton({ label, title, effect, needsReason, dangerous, run }) {
  return button(label, () => {
    const reason = h("input", { name: "reason", required: true, autocomplete: "off" });
    const problem = h("p", { class: "bad", role: "alert", hidden: true });
    const submit = h("button", { type: "submit", class: dangerous ? "danger" : "primary" }, label);
    const body = [h("p", { class: "muted" }, effect), needsReason && h("label", { class: "field" }, "Reason", reason), problem];
    const { dialog, form } = showDialog(title, body, submit);
    form.onsubmit = async (event) => {
      event.preventDefault();
      submit.disabled = true;
      try {
        await run(reason.value);
        dialog.close();
      } catch (error) {
        problem.textContent = messageOf(error);
        problem.hidden = false;
        submit.disabled = false;
      }
      refreshNow();
    };
  });
}
