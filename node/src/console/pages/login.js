// Signing in.

import { request, user } from "../core/api.js";
import { h, show } from "../ui/dom.js";
import { field, form, input, submitButton } from "../ui/form.js";
import { card, muted, problem } from "../ui/widgets.js";

export function loginPage() {
  const outcome = h("div");
  const secret = input("secret", { type: "password", required: true, autocomplete: "current-password" });
  /** @param {Record<string, string>} values */
  const signIn = async ({ accessKey }) => {
    const login = { accessKey, secret: secret.value };
    show(outcome);
    try {
      await request("GET", "v1/cluster", { login });
      user.set(login);
      location.reload();
    } catch (error) {
      show(outcome, problem(error));
    }
  };
  const fields = [
    muted("Access control is on in this cluster."),
    field("Access key", input("accessKey", { required: true, autofocus: true, autocomplete: "username" })),
    field("Secret", secret),
  ];
  return [h("div", { class: "login" }, card("Sign in", form({}, signIn, fields, outcome, submitButton("Sign in"))))];
}
