// What is typed in a form stays, and is marked as unsaved, until the server shows it back.
import { Stash } from "./stash.js";

const read = (control) => (control.type === "checkbox" ? control.checked : control.value);
const write = (control, value) => (control[control.type === "checkbox" ? "checked" : "value"] = value);
const same = (one, other) => String(one).trim() === String(other).trim();
const unsaved = new Set();
const last = new Stash("last form");
// The server may show a saved form back in other words, such as a list without its blank lines.
const saved = new URLSearchParams(location.search).has("done") && last.get("sent");
last.delete("sent");
let submitted = null;

function served(control) {
  if (control.type === "checkbox") return control.defaultChecked;
  return control.defaultValue ?? control.querySelector("[selected]")?.value;
}

for (const form of document.querySelectorAll("form[data-keep]")) {
  const stash = new Stash(form.dataset.keep);
  const controls = [...form.querySelectorAll("[name]:not([type=hidden])")];
  // The server's mark of what a box began with goes with the text, so a change elsewhere is seen.
  const was = (control) => form.elements.namedItem(`was:${control.name}`) ?? {};
  // After a refusal the server shows back what it has not saved.
  const refused = "refused" in form.dataset;

  if (form.dataset.keep === saved) for (const name of [...stash.keys()]) stash.delete(name);

  function keep() {
    const changed = controls.filter((control) => refused || !same(read(control), served(control)));
    for (const name of [...stash.keys()]) stash.delete(name);
    for (const control of changed) stash.set(control.name, [read(control), was(control).value]);
    form.querySelector(".unsaved").textContent = changed.length ? "Not saved yet" : "";
    unsaved[changed.length ? "add" : "delete"](form);
  }

  for (const control of refused ? [] : controls) {
    const [value, mark] = stash.get(control.name) ?? [served(control)];
    if (same(value, served(control))) continue;
    write(control, value);
    was(control).value = mark;
  }
  keep();
  form.addEventListener("input", keep);
}

addEventListener("submit", ({ target }) => {
  submitted = target;
  last.set("sent", target.dataset.keep);
});
addEventListener("beforeunload", (event) => {
  // Another form's answer comes back to this page, where the text is put back.
  if (unsaved.size && !submitted) event.preventDefault();
  submitted = null;
});
