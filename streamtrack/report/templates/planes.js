// Planes: from the page's data to pixels and outlines. Positions here are in voxels, across and down the screen.

const ARRAY_TYPES = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};
const FILL_OPACITY = 0.2;
const SELECTED_OPACITY = 0.45;
// The opacity of all other marks while an object is selected.
const FADED_OPACITY = 0.4;

async function inflated(layer) {
  const bytes = Uint8Array.from(atob(layer.data), letter => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new ARRAY_TYPES[layer.type](await new Response(stream).arrayBuffer());
}

async function greyCodes(url) {
  const image = new Image();
  image.src = url;
  await image.decode();
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0);
  const rgba = context.getImageData(0, 0, image.width, image.height).data;
  const codes = new Uint8Array(image.width * image.height);
  for (let at = 0; at < codes.length; at++) codes[at] = rgba[4 * at];
  return codes;
}

// A plane of the data, with its grey codes and each of its layers as an array of pixels.
async function decoded(plane) {
  const arrays = { codes: await greyCodes(plane.image) };
  for (const [name, layer] of Object.entries(plane.layers)) arrays[name] = await inflated(layer);
  return { ...plane, ...arrays, width: plane.across.size, height: plane.down.size };
}

// The labels that are coloured, and the colour of each.
function colouring(plane) {
  const inTurn = label => data.palette[(Number(label) - 1) % data.palette.length];
  if (plane.phase) return { labels: plane.phase, colourOf: inTurn };
  return { labels: plane.ids, colourOf: id => data.palette[data.colours[id]] ?? inTurn(id) };
}

// The selected id, in the type of the plane's ids, or undefined.
function selectedIn(plane, look) {
  if (look.selected === null || !plane.ids) return undefined;
  return plane.ids instanceof BigUint64Array ? BigInt(look.selected) : Number(look.selected);
}

// The image in its grey window, under contours and the tint of regions.
function bitmapOf(plane, look) {
  const span = look.white - look.black || Number.MIN_VALUE;
  const shades = Uint8ClampedArray.from(data.intensities, value => (255 * (value - look.black)) / span);
  const greys = Array.from(shades, shade => (data.hasInput ? [shade, shade, shade] : [0, 0, 0]));
  const { labels, colourOf } = colouring(plane);
  const selected = selectedIn(plane, look);
  const fading = selected === undefined ? 1 : FADED_OPACITY;
  const pixels = new ImageData(plane.width, plane.height);
  for (let at = 0; at < plane.codes.length; at++) {
    const under = look.evidence ? data.heat[plane.evidence[at]] : greys[plane.codes[at]];
    const label = labels?.[at];
    const isSelected = selected !== undefined && plane.ids[at] === selected;
    let opacity = 0;
    if (plane.contour?.[at] && look.outlines) opacity = isSelected ? 1 : fading;
    else if (label && look.fill) opacity = isSelected ? SELECTED_OPACITY : FILL_OPACITY * fading;
    const over = opacity && label ? colourOf(label) : data.contourColour;
    for (let channel = 0; channel < 3; channel++) {
      pixels.data[4 * at + channel] = under[channel] + opacity * (over[channel] - under[channel]);
    }
    pixels.data[4 * at + 3] = 255;
  }
  const bitmap = new OffscreenCanvas(plane.width, plane.height);
  bitmap.getContext("2d").putImageData(pixels, 0, 0);
  return bitmap;
}

// Calls visit(first, second, x0, y0, x1, y1) for each side of a pixel that has different labels on its two sides.
function forEachBorder(plane, labels, visit) {
  for (let y = 0; y < plane.height; y++) {
    for (let x = 0; x < plane.width; x++) {
      const at = y * plane.width + x;
      const above = at - plane.width;
      if (x > 0 && labels[at - 1] !== labels[at]) visit(labels[at - 1], labels[at], x, y, x, y + 1);
      if (y > 0 && labels[above] !== labels[at]) visit(labels[above], labels[at], x, y, x + 1, y);
    }
  }
}

// The borders of regions, as a path for each colour.
function outlinesOf(plane, look) {
  const paths = new Map();
  if (data.noun !== "region" || !look.outlines) return paths;
  const { labels, colourOf } = colouring(plane);
  forEachBorder(plane, labels, (first, second, x0, y0, x1, y1) => {
    const colour = colourOf(first > second ? first : second);
    if (!paths.has(colour)) paths.set(colour, new Path2D());
    paths.get(colour).moveTo(x0, y0);
    paths.get(colour).lineTo(x1, y1);
  });
  return paths;
}

// The selected object's border and the box around it, or null if the plane does not hold it.
function highlightOf(plane, look) {
  const selected = selectedIn(plane, look);
  if (selected === undefined || !plane.ids.includes(selected)) return null;
  const path = new Path2D();
  const box = { left: Infinity, top: Infinity, right: -Infinity, bottom: -Infinity };
  forEachBorder(plane, plane.ids, (first, second, x0, y0, x1, y1) => {
    if (first !== selected && second !== selected) return;
    path.moveTo(x0, y0);
    path.lineTo(x1, y1);
    box.left = Math.min(box.left, x0);
    box.top = Math.min(box.top, y0);
    box.right = Math.max(box.right, x1);
    box.bottom = Math.max(box.bottom, y1);
  });
  return box.left === Infinity ? null : { path, ...box };
}

// The id at a pixel or, as surfaces are thin, the nearest within `reach` pixels. 0 if there is none.
function idNear(plane, x, y, reach) {
  let nearest = 0;
  let least = Infinity;
  if (!plane.ids) return nearest;
  for (let row = Math.max(y - reach, 0); row <= Math.min(y + reach, plane.height - 1); row++) {
    for (let column = Math.max(x - reach, 0); column <= Math.min(x + reach, plane.width - 1); column++) {
      const id = plane.ids[row * plane.width + column];
      const distance = Math.hypot(row - y, column - x);
      if (id && distance < least) {
        nearest = id;
        least = distance;
      }
    }
  }
  return nearest;
}
