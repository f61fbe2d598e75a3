// Files wait in a tray for their notes, and are then sent one by one.
import { refresh } from "./drafts.js";

const form = document.querySelector("#intake");
const picker = form.querySelector("[type=file]");
const tray = form.querySelector("#tray");
const start = tray.querySelector(".primary");
const items = new Set();
let sending = false;

const waiting = () => [...items].filter((item) => !item.asked);

function showTray() {
  const count = waiting().length;
  tray.hidden = !items.size;
  start.hidden = !count;
  start.textContent = count === 1 ? "Draft this piece" : `Draft these ${count} pieces`;
}

function discard(item) {
  items.delete(item);
  item.request?.abort();
  item.row.remove();
  showTray();
}

function add(files) {
  for (const file of files) {
    const row = document.querySelector("#tray-item").content.firstElementChild.cloneNode(true);
    const item = { file, row, notes: row.querySelector("input") };
    const megabytes = file.size / 1e6;
    row.querySelector(".file").textContent = file.name;
    row.querySelector(".size").textContent =
      megabytes < 1 ? `${Math.ceil(file.size / 1e3)} kB` : `${megabytes.toFixed(1)} MB`;
    item.notes.ariaLabel = `Notes for ${file.name}`;
    row.querySelector("progress").ariaLabel = `Upload of ${file.name}`;
    row.querySelector("button").addEventListener("click", () => discard(item));
    tray.querySelector("ul").append(row);
    items.add(item);
  }
  showTray();
  start.focus();
}

function stage(item, text, failed = false) {
  const element = item.row.querySelector(".stage");
  element.textContent = text;
  element.className = failed ? "stage bad mark" : "stage muted";
}

function send(item) {
  const { file } = item;
  const bar = item.row.querySelector("progress");
  const body = new FormData();
  body.append("name", file.name);
  body.append("notes", item.notes.value);
  body.append("size", file.size);
  if (file.size <= Number(form.dataset.maxBytes)) body.append("file", file, "upload");

  // Unlike fetch, this reports an upload's progress.
  const request = (item.request = new XMLHttpRequest());
  request.open("POST", `/drafts?${new URLSearchParams({ contract: form.dataset.contract })}`);
  request.responseType = "json";
  request.upload.onprogress = (event) => (bar.value = event.loaded / event.total);
  request.upload.onload = () => stage(item, "Reducing");
  item.notes.disabled = true;
  bar.hidden = false;
  stage(item, "Uploading");
  return new Promise((resolve) => {
    request.onloadend = async () => {
      if (request.status === 200) {
        await refresh();
        discard(item);
      } else {
        stage(item, request.response?.error?.message ?? "It was not sent. Try again.", true);
        item.asked = item.notes.disabled = false;
        bar.hidden = true;
        showTray();
      }
      resolve();
    };
    request.send(body);
  });
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  for (const item of waiting()) {
    item.asked = true;
    stage(item, "Waiting");
  }
  showTray();
  if (sending) return;
  sending = true;
  for (let next; (next = [...items].find((item) => item.asked)); ) await send(next);
  sending = false;
});

async function filesIn(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [await new Promise((found, failed) => entry.file(found, failed))];
  const reader = entry.createReader();
  const files = [];
  for (let batch; (batch = await new Promise((read) => reader.readEntries(read))).length; ) {
    for (const each of batch) files.push(...(await filesIn(each)));
  }
  return files.sort((a, b) => a.name.localeCompare(b.name));
}

picker.addEventListener("change", () => {
  add([...picker.files]);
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
      return entry?.isDirectory ? filesIn(entry) : [item.getAsFile()];
    });
  add((await Promise.all(dropped)).flat());
});
addEventListener("beforeunload", (event) => items.size && event.preventDefault());
