// The server renders every page. This script fetches a page again and swaps in what changed.
const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);

// Nodes are matched by id and left alone if unchanged, so focus, selection and scrolling survive.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.children || old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const children = [...fresh.childNodes];
  const ids = new Set(children.map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  let next = old.firstChild;
  for (const child of children) {
    const twin = child.id ? [...old.children].find(({ id }) => id === child.id) : !next?.id && next;
    if (!twin) old.insertBefore(child, next);
    else {
      while (next && next !== twin) next = drop(next);
      next = twin.nextSibling;
      patch(twin, child);
    }
  }
  while (next) next = drop(next);
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function show(page) {
  for (const region of main.querySelectorAll("[data-live]")) {
    patch(region, page.querySelector(`#${region.id}`).cloneNode(true));
  }
}

// Resolves to the page, or to nothing if it has not changed or could not be fetched.
async function load(url) {
  let page, problem;
  try {
    // location.origin, unlike the page's own URL, never holds a password, which fetch refuses.
    const reply = await fetch(new URL(url, location.origin), {
      headers: main.dataset.etag ? { "If-None-Match": `"${main.dataset.etag}"` } : {},
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (reply.ok) page = new DOMParser().parseFromString(await reply.text(), "text/html");
    else if (reply.status !== 304) problem = (await reply.json()).detail.replaceAll("`", "");
  } catch {
    problem = "The receivers do not answer.";
  }
  // A proxy may answer with a page of its own, such as a sign-in form.
  if (page && !page.getElementById("stale")) [page, problem] = [null, "Reload it."];
  const words = problem ? `This page is out of date. ${problem}` : "";
  if (byId("stale").textContent !== words) byId("stale").textContent = words;
  return page;
}

// Live pages. An update waits while it would disturb what the reader is using.
const ROW = "[data-live] :is(tr, li)[id]";
const livePart = (node) => (node.closest ? node : node.parentElement)?.closest("[data-live] [id], [data-live]");
let pointed;
addEventListener("pointerover", ({ pointerType, target }) => {
  pointed = pointerType === "mouse" ? target.closest(ROW) : null;
});
document.documentElement.addEventListener("pointerleave", () => (pointed = null));

function showUnlessInUse(page) {
  const twin = (element) => page.getElementById(element.id);
  const { isCollapsed, anchorNode, focusNode } = getSelection();
  const selected = isCollapsed ? [] : [anchorNode, focusNode].map(livePart);
  if (selected.some((part) => part && !part.isEqualNode(twin(part)))) return false;
  const focused = document.activeElement.closest(ROW);
  if ([pointed, focused].some((row) => row && !twin(row))) return false;

  // Only the layout can tell whether the row would move. It is put back before the next paint.
  const top = () => pointed?.getBoundingClientRect().top;
  const [before, topBefore] = [main.cloneNode(true), top()];
  show(page);
  if (top() === topBefore) return true;
  show(before);
  return false;
}

let waiting;
function update(force) {
  if (force) show(waiting);
  if (force || showUnlessInUse(waiting)) waiting = null;
  byId("paused").hidden = !waiting;
}

async function poll() {
  const page = document.hidden ? null : await load(main.dataset.poll);
  if (page) {
    waiting = page;
    main.dataset.etag = page.querySelector("main").dataset.etag ?? "";
  }
  if (waiting) update(false);
  setTimeout(poll, POLL_MS);
}

if (main.dataset.poll) setTimeout(poll, POLL_MS);
byId("resume").addEventListener("click", () => update(true));

// After a form, a reload should show the run and not post the form again.
if ("posted" in main.dataset) history.replaceState(null, "", main.dataset.poll);

// A double click posts a form once. Back can restore this page, and its forms must work again.
let posting = false;
addEventListener("pageshow", () => (posting = false));
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (posting) event.preventDefault();
  posting = true;
  setTimeout(() => (posting = false), TIMEOUT_MS);
});

// Copy buttons. A page served over plain HTTP has no navigator.clipboard, except on localhost.
addEventListener("click", async ({ target }) => {
  if (!target.dataset.copy) return;
  const source = byId(target.dataset.copy);
  const text = source.href ?? source.textContent;
  let copied = true;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    getSelection().selectAllChildren(source);
    document.oncopy = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    copied = document.execCommand("copy");
    document.oncopy = null;
  }
  byId("copied").textContent = copied ? "Copied." : "The browser did not allow copying.";
  setTimeout(() => (byId("copied").textContent = ""), 2000);
});

// The playground. Steps are queued, because each one builds on the page that the last one left.
let steps = Promise.resolve();
let shownQuery = location.search;
function play(query, { isNew }) {
  steps = steps.then(async () => {
    const page = await load(`${location.pathname}?${query()}`);
    if (page) show(page);
    // The link to share holds the steps that are shown. The page's URL must hold the same ones.
    const { search } = byId("share");
    const url = `${location.pathname}${search}#playground`;
    if (isNew && search !== shownQuery) history.pushState(null, "", url);
    if (!isNew && !page) history.replaceState(null, "", url);
    shownQuery = search;
  });
}

byId("moves")?.addEventListener("click", (event) => {
  const control = event.target.closest("[name=step], [data-step]");
  if (!control || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const withStep = () => new URLSearchParams([...new FormData(control.form), ["step", control.value]]);
  play(control.form ? withStep : () => control.search.slice(1), { isNew: true });
});
addEventListener("popstate", () => {
  if (byId("moves") && location.search !== shownQuery) play(() => location.search.slice(1), { isNew: false });
});
