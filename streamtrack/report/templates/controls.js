// The page's controls, tables, curves and keys, joined to its pictures.

const ZOOM_STEP = 1.6;
const KEY_STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };

const byId = id => document.getElementById(id);
const all = selector => [...document.querySelectorAll(selector)];
const slider = byId("slider");
const planes = [...data.slices, ...data.closeUps];
const sweptAxis = planes[0].axis;

// How planes are drawn. `selected` is an id as text, or null.
const look = { selected: null };
// The position, in `planes`, of the one that the main picture shows or is about to.
let current = data.opening;

const main = new Picture(document.querySelector("#slices .picture"), look, select);
const orthogonal = all("#orthogonal .picture").map(
  figure => new Picture(figure, look, (id, indices) => {
    select(id);
    showNearest(indices[sweptAxis]);
  }),
);

function repaint() {
  for (const picture of [main, ...orthogonal]) picture.repaint();
}

function nearestSlice(index) {
  const distances = data.slices.map(slice => Math.abs(slice.index - index));
  return distances.indexOf(Math.min(...distances));
}

async function show(position) {
  const plane = planes[position];
  current = position;
  slider.value = nearestSlice(plane.index);
  if (!(await main.show(plane))) return;
  byId("position").value = `${plane.axis} = ${plane.index}${position < data.slices.length ? "" : ", close-up"}`;
  for (const cursor of all(".cursor")) cursor.setAttribute("transform", `translate(${plane.index})`);
  for (const picture of orthogonal) {
    picture.marked = plane;
    picture.draw();
  }
  remember();
}

function showNearest(index) {
  return show(nearestSlice(index));
}

function revealPicture() {
  document.querySelector("#slices form").scrollIntoView({ block: "nearest" });
}

// Highlights an object, or none if the id is 0 or null.
function select(id) {
  look.selected = id ? String(id) : null;
  for (const row of all("tr[data-id]")) row.classList.toggle("selected", row.dataset.id === look.selected);
  const row = document.querySelector("tr.selected");
  const list = document.querySelector(".objects");
  if (row && !row.matches(":hover")) list.scrollTop = row.offsetTop - list.clientHeight / 2;
  repaint();
  remember();
}

function setWindow(black, white) {
  Object.assign(look, { black, white });
  for (const end of ["black", "white"]) {
    const code = data.intensities.findIndex(value => value >= look[end]);
    byId(`${end}-code`).value = code < 0 ? data.intensities.length - 1 : code;
    if (byId(end) !== document.activeElement) byId(end).value = Number(look[end].toPrecision(4));
  }
  repaint();
}

function readLayers() {
  for (const box of all("input[type=checkbox]")) look[box.id] = box.checked;
  repaint();
}

// The address keeps the plane and the object, for going back, reloading and links.
function remember() {
  history.replaceState(null, "", `#plane=${current}${look.selected ? `&id=${look.selected}` : ""}`);
}

function recall() {
  const kept = new URLSearchParams(location.hash.slice(1));
  const position = Number(kept.get("plane") ?? data.opening);
  show(planes[position] ? position : data.opening);
  select(/^\d+$/.test(kept.get("id")) ? kept.get("id") : null);
}

function onActivate(element, action) {
  element.addEventListener("click", action);
  element.addEventListener("keydown", event => event.key === "Enter" && action());
}

function onKey(event) {
  const isEditing = event.target !== slider && event.target.matches("input[type=number], input[type=range]");
  if (isEditing || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key in KEY_STEPS) {
    event.preventDefault();
    show(clamp(Number(slider.value) + KEY_STEPS[event.key], 0, data.slices.length - 1));
    revealPicture();
  } else if (event.key === "+" || event.key === "=") {
    main.move(ZOOM_STEP);
  } else if (event.key === "-") {
    main.move(1 / ZOOM_STEP);
  } else if (event.key === "Escape") {
    select(null);
  }
}

document.addEventListener("keydown", onKey);
window.addEventListener("hashchange", recall);
slider.addEventListener("input", () => show(Number(slider.value)));
byId("zoom-in").addEventListener("click", () => main.move(ZOOM_STEP));
byId("zoom-out").addEventListener("click", () => main.move(1 / ZOOM_STEP));
byId("fit").addEventListener("click", () => main.move(0));
for (const box of all("input[type=checkbox]")) box.addEventListener("change", readLayers);

for (const end of ["black", "white"]) {
  const setEnd = value => {
    if (Number.isFinite(value)) look[end] = value;
    setWindow(look.black, look.white);
  };
  const codeSlider = byId(`${end}-code`);
  byId(end).addEventListener("input", event => setEnd(event.target.valueAsNumber));
  byId(end).addEventListener("keydown", event => event.key === "Enter" && event.target.blur());
  codeSlider.addEventListener("input", () => setEnd(data.intensities[codeSlider.value]));
  // After a drag, the arrow keys go back to stepping through the slices.
  codeSlider.addEventListener("pointerup", () => codeSlider.blur());
}
for (const button of all("button[data-black]")) {
  button.addEventListener("click", () => setWindow(Number(button.dataset.black), Number(button.dataset.white)));
}

for (const chart of all(".chart svg")) {
  chart.addEventListener("click", event => {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse());
    showNearest(point.x - 0.5);
    revealPicture();
  });
}
for (const row of all("tr[data-slice]")) {
  onActivate(row, () => {
    showNearest(Number(row.dataset.slice));
    revealPicture();
  });
}
for (const row of all("tr[data-plane]")) {
  onActivate(row, async () => {
    select(row.dataset.id === look.selected && current === Number(row.dataset.plane) ? null : row.dataset.id);
    revealPicture();
    await show(Number(row.dataset.plane));
    main.centreOnHighlight();
  });
}

setWindow(...data.window);
readLayers();
recall();
orthogonal.forEach((picture, at) => picture.show(data.orthogonal[at]));
