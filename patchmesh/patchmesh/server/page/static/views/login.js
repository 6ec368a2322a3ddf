import { token } from "../api.js";
import { h } from "../dom.js";
import { brand } from "../parts/basics.js";
import { field, form } from "../parts/forms.js";

export function login(why, start) {
  function send(fields) {
    const secret = fields.token?.trim() ?? "";
    if (!/^[ -~]+$/.test(secret)) throw new Error("That is not a token.");
    token.set(secret);
    start();
  }
  const input = h("input", { name: "token", type: "password", required: true, autocomplete: "off" });
  const [up, create] = ["patchmesh up", "patchmesh token create"].map((each) => h("code", each));
  document.title = "Log in · patchmesh";
  const content = form(
    "stack.card.padded",
    send,
    h("h1", brand()),
    h("p.muted", "Open the link that ", up, " prints, or paste a token from ", create, "."),
    field("Token", input),
    h("button.button.primary", "Log in"),
  );
  content.querySelector(".error").textContent = why;
  return h("main.login", content);
}
