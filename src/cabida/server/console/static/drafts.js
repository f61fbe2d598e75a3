// Keeps the cards in step with the server, which does all the counting and checking.
const POLL_MS = 1500;
const TYPING_MS = 250;
const RETRY_MS = 3000;

const board = document.querySelector("#cards");
const offline = document.querySelector("#offline");
const unsaved = new Set();
const timers = new WeakMap();
let turn = Promise.resolve();

// One request at a time, so that an older answer never overwrites a newer one.
const inTurn = (work) => (turn = turn.then(work, work));

async function call(method, path, body) {
  const options = { method, body: body && JSON.stringify(body), signal: AbortSignal.timeout(20000) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The gateway is not answering.");
  });
  const reply = await response.json();
  if (response.ok) return reply;
  throw Object.assign(new Error(reply.error.message), { final: response.status < 500 });
}

function fit(box) {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight + 2}px`;
}

const cardFor = (id) => document.getElementById(`draft-${id}`);
const boxesIn = (element) => [...element.querySelectorAll(".field textarea")];

function patch(card, fresh) {
  const pairs = (selector) => {
    const theirs = fresh.querySelectorAll(selector);
    return [...card.querySelectorAll(selector)].map((ours, index) => [ours, theirs[index]]);
  };
  card.className = fresh.className;
  Object.assign(card.dataset, fresh.dataset);
  for (const [ours, theirs] of pairs("[data-live]")) {
    if (!ours.isEqualNode(theirs)) ours.replaceWith(theirs);
  }
  for (const [ours, theirs] of pairs(".field")) ours.className = theirs.className;
  for (const [ours, theirs] of pairs("[type=checkbox]")) ours.checked = theirs.checked;
  for (const [ours, theirs] of pairs(".field textarea")) {
    ours.ariaInvalid = theirs.ariaInvalid;
    ours.dataset.checked = theirs.value;
    if (ours !== document.activeElement && !unsaved.has(ours)) ours.value = theirs.value;
  }
}

function show(html) {
  const holder = document.createElement("template");
  holder.innerHTML = html;
  const fresh = holder.content.firstElementChild;
  let card = cardFor(fresh.dataset.id);
  if (card && card.dataset.layout === fresh.dataset.layout) {
    patch(card, fresh);
  } else {
    const focused = card?.contains(document.activeElement);
    if (card) {
      card.replaceWith(fresh);
      const said = ["h3", ".verdict"].map((part) => fresh.querySelector(part).textContent);
      document.querySelector("#announcer").textContent = said.join(": ");
    } else {
      board.append(fresh);
    }
    card = fresh;
    if (focused) card.querySelector("footer button").focus({ preventScroll: true });
  }
  boxesIn(card).forEach(fit);
}

export const refresh = () =>
  inTurn(async () => {
    const page = new URLSearchParams(location.search).get("page") ?? 1;
    try {
      const reply = await call("GET", `/drafts/changes?${new URLSearchParams({ ...board.dataset, page })}`);
      // A card that has moved here from another page is unchanged, so all are asked for again.
      const whole = reply.cards?.every(({ id, html }) => html || cardFor(id)) ?? true;
      if (reply.cards && whole) arrange(reply);
      board.dataset.seen = whole ? reply.seen : "";
      offline.hidden = true;
    } catch (error) {
      offline.textContent = `${error.message} This page will catch up by itself.`;
      offline.hidden = false;
    }
  });

function arrange({ cards, summary }) {
  const wanted = new Set(cards.map(({ id }) => id));
  for (const card of [...board.children]) if (!wanted.has(card.dataset.id)) card.remove();
  for (const [index, { id, html }] of cards.entries()) {
    if (html) show(html);
    const card = cardFor(id);
    if (board.children[index] !== card) board.insertBefore(card, board.children[index]);
  }
  document.querySelector("#summary").innerHTML = summary;
}

function say(card, text, failed = false) {
  const status = card.querySelector(".saving");
  status.textContent = text;
  status.className = `saving small push ${failed ? "bad mark" : "muted"}`;
}

function save(box) {
  clearTimeout(timers.get(box));
  return inTurn(async () => {
    if (!unsaved.has(box)) return;
    const card = box.closest(".card");
    const edit = { field: box.closest(".field").dataset.field, text: box.value };
    try {
      const { html } = await call("POST", `/drafts/${card.dataset.id}/edit`, edit);
      if (box.value === edit.text) unsaved.delete(box);
      show(html);
      say(card, boxesIn(card).some((each) => unsaved.has(each)) ? "Saving…" : "Saved");
    } catch (error) {
      say(card, `Not saved. ${error.message}`, true);
      if (!error.final) timers.set(box, setTimeout(save, RETRY_MS, box));
    }
  });
}

function act(card, action, body = {}) {
  boxesIn(card).forEach(save);
  inTurn(async () => {
    const path = `/drafts/${card.dataset.id}`;
    try {
      if (action === "remove") await call("DELETE", path);
      else show((await call("POST", `${path}/${action}`, body)).html);
    } catch (error) {
      say(card, error.message, true);
    }
  });
  refresh();
}

async function copy(button) {
  const box = button.closest(".field").querySelector("textarea");
  await save(box);
  // What the server checked: tags on one tidy line, and blocks in place of their markers.
  if (!unsaved.has(box)) box.value = box.dataset.checked ?? box.value;
  try {
    await navigator.clipboard.writeText(box.value);
  } catch {
    // There is no clipboard API over plain HTTP beyond loopback.
    box.select();
    if (!document.execCommand("copy")) return;
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

board.addEventListener("input", ({ target }) => {
  if (!target.matches(".field textarea")) return;
  fit(target);
  unsaved.add(target);
  say(target.closest(".card"), "Saving…");
  clearTimeout(timers.get(target));
  timers.set(target, setTimeout(save, TYPING_MS, target));
});

board.addEventListener("click", ({ target }) => {
  const { action } = target.dataset;
  const card = target.closest(".card");
  if (action === "copy") copy(target);
  if (action === "cancel") act(card, action);
  if (action === "review") act(card, action, { reviewed: target.checked });
  if (action === "again") {
    if ("edited" in card.dataset && !confirm("A new draft will replace your edits. Go on?")) return;
    act(card, action, { notes: card.querySelector(".notes textarea").value });
  }
  if (action === "remove") {
    if (!boxesIn(card).length || confirm("Remove this piece and its text?")) act(card, action);
  }
});

addEventListener("resize", () => boxesIn(board).forEach(fit));
addEventListener("beforeunload", (event) => {
  if ([...unsaved].some((box) => box.isConnected)) event.preventDefault();
});
boxesIn(board).forEach(fit);

(async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
})();
