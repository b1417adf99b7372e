import { get, key } from "../api.js";
import { card, field, form, notice, refresh } from "../components.js";
import { h } from "../dom.js";

export function keyPage(wasRefused = false) {
  const input = h("input", {
    type: "password",
    required: true,
    "data-start": true,
    pattern: "\\s*[!-~]+\\s*",
    autocomplete: "off",
  });
  const help = "The value of `PLAINTREE_API_KEY`, or a named key from your administrator. It is kept in this tab only.";
  const open = async () => {
    key.set(input.value.trim());
    try {
      await get("models", { limit: 1 });
    } catch (error) {
      key.forget();
      throw error.status === 401 ? Object.assign(error, { message: "That key is wrong or revoked. Check it." }) : error;
    }
    refresh();
  };
  return h(
    "div.narrow",
    h("h1", "This service needs a key"),
    wasRefused && notice("caution", "Your key no longer works", "It was revoked or changed. Enter another."),
    card("", form(field("API key", input, help), "Open the console", open)),
  );
}
