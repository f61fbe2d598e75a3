// Files wait in a tray for their notes, and are then sent one by one.
import { refresh } from "./drafts.js";
import { call } from "./gateway.js";
import { Stash } from "./stash.js";

const form = document.querySelector("#intake");
const picker = form.querySelector("[type=file]");
const tray = form.querySelector("#tray");
const start = tray.querySelector(".primary");
const kept = form.querySelector("#kept-notes");
const known = form.querySelector("#known");
const items = new Set();
const sheets = new Map();
const query = new URLSearchParams({ contract: form.dataset.contract });
// A browser cannot keep the files across a reload, but their notes can wait for them.
const typed = new Stash(`notes ${form.dataset.contract}`);
let sending = false;
let gathering = Promise.resolve();

const waiting = () => [...items].filter((item) => !item.asked);
const withoutFiles = () => [...typed].filter(([path]) => ![...items].some((item) => item.path === path));
const stem = (path) => path.replace(/\.[^./]*$/, "").toLowerCase();
const isSame = (one, other) => one.path === other.path && one.file.size === other.file.size;
const givenNotes = (item) => [item.beside, item.facts?.notes].filter(Boolean).join("\n");

function showTray() {
  const count = waiting().length;
  const uploading = items.size - count;
  tray.hidden = !items.size && !sheets.size;
  start.hidden = !count;
  start.textContent = count === 1 ? "Draft this piece" : `Draft these ${count} pieces`;
  tray.querySelector("#tray-state").textContent = uploading
    ? `Keep this page open: ${uploading} still to upload.`
    : (count || "") && "These files and notes are not saved yet.";
  kept.hidden = !withoutFiles().length;
  kept.querySelector("span").textContent = withoutFiles()
    .map((pair) => pair.join(": "))
    .join("; ");
}

function discard(item) {
  items.delete(item);
  typed.delete(item.path);
  item.request?.abort();
  item.row.remove();
  if (!items.size) {
    sheets.clear();
    form.elements.set.value = "";
  }
  showTray();
}

function addRow({ file, path }) {
  const row = document.querySelector("#tray-item").content.firstElementChild.cloneNode(true);
  const item = { file, path, row, notes: row.querySelector("input") };
  const megabytes = file.size / 1e6;
  row.querySelector(".file").textContent = path;
  row.querySelector(".size").textContent =
    megabytes < 1 ? `${Math.ceil(file.size / 1e3)} kB` : `${megabytes.toFixed(1)} MB`;
  item.notes.ariaLabel = `Notes for ${path}`;
  item.notes.value = typed.get(path) ?? "";
  item.notes.addEventListener("input", () =>
    item.notes.value ? typed.set(path, item.notes.value) : typed.delete(path),
  );
  item.notes.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    row.nextElementSibling?.querySelector("input").focus();
  });
  row.querySelector("progress").ariaLabel = `Upload of ${file.name}`;
  row.querySelector("button").addEventListener("click", () => discard(item));
  tray.querySelector("ul").append(row);
  items.add(item);
}

function add(found) {
  for (const given of found) {
    // A folder may hold other sheets, such as an earlier export.
    if (/^[^/]*\.([ct]sv|xlsx?|ods)$|\/facts\.(csv|xlsx)$/i.test(given.path)) sheets.set(given.path, given.file);
    else if (![...items].some((item) => isSame(item, given))) addRow(given);
  }
  showTray();
  start.focus();
  gathering = gathering.then(takeNotes).then(takeFacts);
}

// A text file that is beside no picture keeps its row, so that it is not passed over in silence.
async function takeNotes() {
  const texts = waiting().filter((item) => /\.txt$/i.test(item.path));
  for (const text of texts) {
    const named = (item) => [stem(item.path), item.path.toLowerCase()].includes(stem(text.path));
    const pictures = waiting().filter((item) => !texts.includes(item) && named(item));
    if (!pictures.length) continue;
    try {
      if (text.file.size > 16 * form.dataset.maxNotes) throw new RangeError();
      const notes = new TextDecoder("utf-8", { fatal: true }).decode(await text.file.arrayBuffer());
      for (const item of pictures) item.beside = notes.trim();
      discard(text);
    } catch {
      stage(text, `Save these notes as UTF-8, in at most ${form.dataset.maxNotes} characters.`, true);
    }
  }
}

function* describeStored(name, { updated, dropped, new_sets: sets }) {
  if (updated.length) yield `${name} has been applied to ${updated.length} of the pieces below.`;
  if (dropped.length) yield `It no longer lists ${dropped.join(", ")}, so their facts are cleared.`;
  if (sets.length) yield `These sets are being drafted: ${sets.join(", ")}.`;
}

async function takeFacts() {
  const said = [];
  let failed = false;
  for (const [path, sheet] of sheets) {
    const body = new FormData();
    body.append("file", sheet);
    body.append(
      "names",
      waiting()
        .map((item) => item.path)
        .join("\n"),
    );
    try {
      const reply = await call("POST", `/drafts/facts?${query}`, body);
      const order = Object.keys(reply.facts);
      for (const item of waiting()) {
        const facts = reply.facts[item.path];
        if (facts) item.facts = { ...facts, path, sheet: reply.sheet, row: order.indexOf(item.path) };
        else if (item.facts?.path === path) delete item.facts;
      }
      if (waiting().length) said.push(`${sheet.name} has facts for ${order.length} of these.`);
      said.push(...describeStored(sheet.name, reply), ...reply.remarks.slice(0, 5));
      if (reply.remarks.length > 5) said.push(`There are ${reply.remarks.length - 5} more such rows.`);
      refresh();
    } catch (error) {
      said.push(`${sheet.name} was not used. ${error.message} Add it again.`);
      sheets.delete(path);
      failed = true;
    }
  }
  Object.assign(tray.querySelector("#facts"), {
    textContent: said.join("\n"),
    className: `small ${failed ? "bad" : "plain"}`,
  });
  for (const item of items) item.row.querySelector(".given").textContent = givenNotes(item);
}

function stage(item, text, failed = false) {
  const element = item.row.querySelector(".stage");
  element.textContent = text;
  element.className = failed ? "stage bad mark" : "stage muted";
}

function refuse(item, why) {
  stage(item, why, true);
  item.asked = item.notes.disabled = false;
  item.row.querySelector("progress").hidden = true;
  showTray();
}

// What is chosen in the tray counts where the sheet is silent, as if typed on the card.
function applyChoices(item) {
  const listed = item.facts?.details ?? {};
  const chosen = [...form.querySelectorAll("#batch [name]")]
    .filter(({ name, type, checked, value }) => !(name in listed) && value.trim() && (type !== "checkbox" || checked))
    .map(({ name, value }) => [name, value.trim()]);
  const { set = listed.set, ...details } = Object.fromEntries(chosen);
  Object.assign(item, { set, details });
}

// The pictures of a set go in one request, so that it is never stored in part.
function send(first) {
  const { set } = first;
  const group = [...items].filter((item) => item === first || (set && item.asked && item.set === set));
  group.sort((one, other) => one.facts?.row - other.facts?.row || 0);
  const each = (action) => group.forEach(action);
  const parts = [group.map((item) => item.notes.value), group.map((item) => item.beside), first.facts?.notes];
  const notes = [...new Set(parts.flat())].filter(Boolean).join("\n").trim();
  if ([...notes].length > form.dataset.maxNotes) {
    return each((item) => refuse(item, `The notes are over the limit of ${form.dataset.maxNotes} characters.`));
  }
  const body = new FormData();
  body.append("notes", notes);
  body.append("facts", JSON.stringify({ ...first.facts?.details, set }));
  body.append("details", JSON.stringify(first.details));
  body.append("sheet", first.facts?.sheet ?? "");
  body.append("namesakes", group.flatMap((item) => item.namesakes).slice(0, 20).join("\n"));
  for (const { file, path } of group) {
    body.append("name", path);
    body.append("size", file.size);
    if (file.size > Number(form.dataset.maxBytes)) break;
    body.append("file", file, "upload");
  }

  // Unlike fetch, this reports an upload's progress.
  const request = new XMLHttpRequest();
  request.open("POST", `/drafts?${query}`);
  request.responseType = "json";
  const bar = (item) => item.row.querySelector("progress");
  request.upload.onprogress = (event) => each((item) => (bar(item).value = event.loaded / event.total));
  request.upload.onload = () => each((item) => stage(item, "Reducing"));
  each((item) => {
    item.request = request;
    item.notes.disabled = true;
    bar(item).hidden = false;
    stage(item, "Uploading");
  });
  return new Promise((resolve) => {
    request.onloadend = async () => {
      if (request.status === 200) {
        if (request.response.known) {
          known.append(known.hidden ? "Already here, so not added again: " : ", ", set ?? first.path);
          known.hidden = false;
        }
        await refresh();
        each(discard);
      } else {
        each((item) => refuse(item, request.response?.error?.message ?? "It was not sent. Try again."));
      }
      resolve();
    };
    request.send(body);
  });
}

kept.querySelector("button").addEventListener("click", () => {
  for (const [path] of withoutFiles()) typed.delete(path);
  showTray();
});
form.addEventListener("submit", (event) => event.preventDefault());
start.addEventListener("click", async () => {
  await gathering;
  Object.assign(known, { hidden: true, textContent: "" });
  const name = (item) => stem(item.path).split("/").pop();
  for (const item of waiting()) {
    applyChoices(item);
    item.namesakes = [...items].filter((other) => name(other) === name(item)).map(({ path }) => path);
    item.asked = true;
    stage(item, "Waiting");
  }
  showTray();
  if (sending) return;
  sending = true;
  for (let next; (next = [...items].find((item) => item.asked));) await send(next);
  sending = false;
});

async function filesIn(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) {
    return [
      {
        file: await new Promise((found, failed) => entry.file(found, failed)),
        path: entry.fullPath.slice(1),
      },
    ];
  }
  const reader = entry.createReader();
  const files = [];
  for (let batch; (batch = await new Promise((read) => reader.readEntries(read))).length;) {
    for (const child of batch) files.push(...(await filesIn(child)));
  }
  return files.sort((a, b) => a.path.localeCompare(b.path));
}

const loose = (file) => ({ file, path: file.name });
picker.addEventListener("change", () => {
  add([...picker.files].map(loose));
  picker.value = "";
});

// The whole page takes a drop, so that a near miss does not open the file in its place.
const carriesFiles = (event) => event.dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => {
  if (!carriesFiles(event)) return;
  event.preventDefault();
  form.classList.add("over");
});
addEventListener("dragleave", () => form.classList.remove("over"));
addEventListener("drop", async (event) => {
  if (!carriesFiles(event)) return;
  event.preventDefault();
  form.classList.remove("over");
  const dropped = [...event.dataTransfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? filesIn(entry) : [loose(item.getAsFile())];
    });
  add((await Promise.all(dropped)).flat());
});
addEventListener("beforeunload", (event) => items.size && event.preventDefault());
showTray();
