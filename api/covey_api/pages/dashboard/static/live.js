// Keeps a page up to date, sends its forms without losing what was typed, and unfolds subagents.
// The server renders everything. No string becomes markup here, and the page's policy would refuse it.
"use strict";

const toast = document.getElementById("toast");
const OFFLINE = "Covey is not answering. Trying again…";
let toastTimer, pollTimer, changes = 0;

function say(text) {
  toast.textContent = text;
  clearTimeout(toastTimer);
  if (text !== OFFLINE) toastTimer = setTimeout(() => (toast.textContent = ""), 4000);
}

// Not `fetch`: this parses the answer without a sink that Trusted Types would have to be opened for.
function load(url, body, onProgress) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open(body ? "POST" : "GET", url);
    request.responseType = "document";
    request.timeout = body ? 0 : 20000;
    if (onProgress) request.upload.onprogress = onProgress;
    request.onloadend = () => {
      const page = request.response?.getElementById("main") ? request.response : null;
      resolve({ page, ok: request.status === 200, status: request.status, url: page && new URL(request.responseURL) });
    };
    request.send(body);
  });
}

function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return [node.tagName, ...["id", "action", "name"].map((name) => node.getAttribute(name))].join(" ");
}

// Makes `old` look like `fresh` in place, so that focus, typing, scrolling and whatever is unfolded all stay.
function morph(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("input:not([type=hidden]), textarea, select, [data-slot]")) return;
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "open" && name !== "aria-busy") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const spare = new Map();
  for (const child of old.childNodes) {
    if (child.matches?.("[data-problem]")) continue;
    const key = keyOf(child);
    if (spare.has(key)) spare.get(key).push(child);
    else spare.set(key, [child]);
  }
  const pairs = [...fresh.childNodes].map((child) => [spare.get(keyOf(child))?.shift(), child]);
  for (const gone of [...spare.values()].flat()) gone.remove();
  // An element that is moved loses its focus, so only text and new elements are put in their places.
  let previous = null;
  for (const [kept, child] of pairs) {
    if (kept) morph(kept, child);
    const node = kept ?? child;
    const inOrder = !previous || previous.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
    const place = previous ? previous.nextSibling : old.firstChild;
    if (node !== place && !(kept instanceof Element && inOrder)) old.insertBefore(node, place);
    previous = node;
  }
}

function show(page) {
  document.title = page.title;
  const refusal = document.querySelector("[data-problem]");
  for (const id of ["top", "main"]) morph(document.getElementById(id), page.getElementById(id));
  // A card that just went away would look as if the click had worked.
  if (refusal && !refusal.isConnected) {
    document.getElementById("main").prepend(refusal);
    refusal.scrollIntoView({ block: "nearest" });
  }
}

async function fill(details) {
  const { page, url } = await load(details.dataset.src);
  if (!page || url.pathname !== details.dataset.src) return;
  const main = page.getElementById("main");
  const slot = details.querySelector("[data-slot]");
  slot.toggleAttribute("data-ended", !main.dataset.refresh);
  morphChildren(slot, main);
}

function schedule(atLeast = 0) {
  clearTimeout(pollTimer);
  const seconds = document.getElementById("main").dataset.refresh;
  if (seconds) pollTimer = setTimeout(poll, Math.max(seconds * 1000, atLeast));
}

async function poll() {
  if (document.hidden || !getSelection().isCollapsed) return schedule();
  const began = performance.now();
  const changesBefore = changes;
  const { page, status, url } = await load(location.href);
  if (!page || status >= 500) say(OFFLINE);
  else if (url.pathname !== location.pathname) return location.reload();
  else if (changes === changesBefore) {
    if (toast.textContent === OFFLINE) say("");
    show(page);
    const unfolded = document.querySelectorAll("details[data-src][open]:has(> [data-slot]:not([data-ended]))");
    await Promise.all([...unfolded].map(fill));
  }
  schedule(Math.min(10000, 5 * (performance.now() - began)));
}

function complain(form, text) {
  const note = Object.assign(document.createElement("p"), { className: "notice failed", role: "alert" });
  note.dataset.problem = "";
  note.textContent = text;
  const card = form.closest(".card");
  if (card && !form.closest("table")) card.append(note);
  else document.getElementById("main").prepend(note);
  note.scrollIntoView({ block: "nearest" });
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post" || form.hasAttribute("data-native")) return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  for (const note of document.querySelectorAll("[data-problem]")) note.remove();
  const data = new FormData(form, event.submitter);
  const upload = form.enctype === "multipart/form-data";
  const progress = ({ loaded, total }) => say(loaded < total ? `Uploading: ${Math.floor((100 * loaded) / total)}%` : "Reading the file…");
  form.ariaBusy = "true";
  const { page, ok, url } = await load(form.getAttribute("action"), upload ? data : new URLSearchParams(data), upload && progress);
  form.ariaBusy = null;
  if (!ok || !page) {
    say("");
    const unknown = "Covey did not answer. Check whether this took effect before you try again.";
    return complain(form, page?.getElementById("problem")?.textContent ?? unknown);
  }
  if (url.pathname !== location.pathname) return location.assign(url);
  changes += 1; // A poll that began before this would bring the old page back.
  form.reset();
  for (const slot of document.querySelectorAll("[data-ended]")) slot.removeAttribute("data-ended");
  say(page.getElementById("toast").textContent);
  show(page);
  if (document.activeElement === document.body) document.getElementById("main").focus({ preventScroll: true });
  schedule();
});

document.addEventListener("toggle", ({ target }) => target.open && target.dataset.src && fill(target), true);

if (toast.textContent) {
  const url = new URL(location.href);
  url.searchParams.delete("done");
  history.replaceState(null, "", url);
  say(toast.textContent);
}
schedule();
