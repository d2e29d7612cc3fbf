// A canvas that shows one plane in physical proportions, and can be zoomed, panned and pointed at.

// Lengths in CSS pixels.
const LARGEST_VOXEL = 64;
const POINTER_REACH = 6;
const CLICK_SLACK = 4;
const RINGED_SIZE = 30;
const MARGIN = 14;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const voxelIndex = (axis, pixel) => axis.first + axis.step * pixel;

class Picture {
  // `look` holds the grey window, the layers to draw and the selected id. `onPick(id, indices)` hears of clicks.
  constructor(figure, look, onPick) {
    this.canvas = figure.querySelector("canvas");
    this.readout = figure.querySelector(".readout");
    this.look = look;
    this.onPick = onPick;
    this.plane = null;
    // A slice to mark with a line: its axis and index.
    this.marked = null;
    this.pointers = new Map();
    this.listen();
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  // Resolves to false if another plane was asked for meanwhile.
  async show(source) {
    this.wanted = source;
    const plane = await decoded(source);
    if (this.wanted !== source) return false;
    const frameOf = each => JSON.stringify([each?.down, each?.across]);
    const isSameFrame = frameOf(plane) === frameOf(this.plane);
    this.plane = plane;
    if (!isSameFrame) this.setView(1, plane.width / 2, plane.height / 2);
    this.repaint();
    this.describe(this.hovered);
    return true;
  }

  repaint() {
    if (!this.plane) return;
    this.bitmap = bitmapOf(this.plane, this.look);
    this.outlines = outlinesOf(this.plane, this.look);
    this.highlight = highlightOf(this.plane, this.look);
    this.draw();
  }

  // The view is a zoom, which is 1 where the plane just fits, and the point of the plane that is in the middle.
  setView(zoom, x, y) {
    this.zoom = 1;
    const fitted = this.voxelSize();
    this.zoom = clamp(zoom, 1, Math.max(LARGEST_VOXEL / Math.min(fitted.x, fitted.y), 1));
    const size = this.voxelSize();
    const halfWidth = Math.min(this.canvas.clientWidth / size.x, this.plane.width) / 2;
    const halfHeight = Math.min(this.canvas.clientHeight / size.y, this.plane.height) / 2;
    this.middle = {
      x: clamp(x, halfWidth, this.plane.width - halfWidth),
      y: clamp(y, halfHeight, this.plane.height - halfHeight),
    };
    this.canvas.classList.toggle("zoomed", this.zoom > 1);
  }

  // Zooms by a factor, and moves what was under the canvas's point `from` to the point `to`.
  move(factor, from = { x: this.canvas.clientWidth / 2, y: this.canvas.clientHeight / 2 }, to = from) {
    if (!this.plane) return;
    const held = this.toCanvas().inverse().transformPoint(from);
    this.setView(this.zoom * factor, this.middle.x, this.middle.y);
    const reached = this.toCanvas().inverse().transformPoint(to);
    this.setView(this.zoom, this.middle.x + held.x - reached.x, this.middle.y + held.y - reached.y);
    this.draw();
  }

  centreOnHighlight() {
    if (!this.highlight) return;
    const { left, top, right, bottom } = this.highlight;
    const fitting = Math.min(this.plane.width / (right - left), this.plane.height / (bottom - top));
    this.setView(Math.min(this.zoom, fitting), (left + right) / 2, (top + bottom) / 2);
    this.draw();
  }

  // A voxel's width and height on the canvas.
  voxelSize() {
    const { across, down } = this.plane;
    const fitting = Math.min(
      this.canvas.clientWidth / (across.size * across.spacing),
      this.canvas.clientHeight / (down.size * down.spacing),
    );
    return { x: this.zoom * fitting * across.spacing, y: this.zoom * fitting * down.spacing };
  }

  toCanvas() {
    const size = this.voxelSize();
    return new DOMMatrix()
      .translate(this.canvas.clientWidth / 2, this.canvas.clientHeight / 2)
      .scale(size.x, size.y)
      .translate(-this.middle.x, -this.middle.y);
  }

  draw() {
    // On paper the canvas takes its size from its pixels, so it keeps those that it has.
    if (!this.bitmap || matchMedia("print").matches) return;
    this.canvas.width = Math.round(this.canvas.clientWidth * devicePixelRatio);
    this.canvas.height = Math.round(this.canvas.clientHeight * devicePixelRatio);
    const context = this.canvas.getContext("2d");
    const matrix = this.toCanvas();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.fillRect(0, 0, this.canvas.clientWidth, this.canvas.clientHeight);
    // Voxels are enlarged as sharp squares. As they shrink they are smoothed, or thin contours would drop out.
    context.imageSmoothingEnabled = Math.min(matrix.a, matrix.d) * devicePixelRatio < 1;
    context.imageSmoothingQuality = "high";
    context.drawImage(this.bitmap, matrix.e, matrix.f, this.plane.width * matrix.a, this.plane.height * matrix.d);
    const stroke = (path, colour, width) => {
      const placed = new Path2D();
      placed.addPath(path, matrix);
      context.strokeStyle = colour;
      context.lineWidth = width;
      context.stroke(placed);
    };
    const opacity = this.look.selected === null ? 1 : FADED_OPACITY;
    for (const [colour, path] of this.outlines) stroke(path, `rgba(${colour}, ${opacity})`, 1.3);
    if (this.highlight) {
      stroke(this.highlight.path, "white", data.noun === "region" ? 2.5 : 1);
      this.ringIfSmall(context, matrix);
    }
    if (this.marked) stroke(this.markedLine(), "#fff9", 1);
    this.annotate(context, matrix);
  }

  ringIfSmall(context, matrix) {
    const { left, top, right, bottom } = this.highlight;
    if (Math.max((right - left) * matrix.a, (bottom - top) * matrix.d) > RINGED_SIZE) return;
    const centre = matrix.transformPoint({ x: (left + right) / 2, y: (top + bottom) / 2 });
    context.beginPath();
    context.arc(centre.x, centre.y, RINGED_SIZE, 0, 2 * Math.PI);
    context.lineWidth = 2;
    context.stroke();
  }

  markedLine() {
    const { across, down, width, height } = this.plane;
    const pixelOn = axis => (this.marked.index - axis.first) * axis.step + 0.5;
    if (down.name === this.marked.axis) return new Path2D(`M0,${pixelOn(down)}H${width}`);
    return new Path2D(`M${pixelOn(across)},0V${height}`);
  }

  // Draws the orientation letters and a scale bar.
  annotate(context, matrix) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const { across, down } = this.plane;
    context.font = "bold 15px system-ui, sans-serif";
    context.textAlign = "center";
    context.textBaseline = "middle";
    context.fillStyle = "white";
    context.shadowColor = "black";
    context.shadowBlur = 4;
    if (across.letters) {
      context.fillText(across.letters[0], MARGIN, height / 2);
      context.fillText(across.letters[1], width - MARGIN, height / 2);
      context.fillText(down.letters[0], width / 2, MARGIN);
      context.fillText(down.letters[1], width / 2, height - MARGIN);
    }
    if (!data.unit) return;
    const pixelsPerUnit = matrix.a / across.spacing;
    const longest = width / 5 / pixelsPerUnit;
    const decade = 10 ** Math.floor(Math.log10(longest));
    const length = decade * ([5, 2].find(digit => digit * decade <= longest) ?? 1);
    context.fillRect(MARGIN, height - MARGIN, length * pixelsPerUnit, 3);
    context.font = "13px system-ui, sans-serif";
    context.textAlign = "left";
    context.fillText(`${Number(length.toPrecision(1))} ${data.unit}`, MARGIN, height - 1.7 * MARGIN);
  }

  // What lies under a point of the canvas, or null if it is beside the plane.
  probe(point) {
    const plane = this.plane;
    if (!plane || !point) return null;
    const place = this.toCanvas().inverse().transformPoint(point);
    const x = Math.floor(place.x);
    const y = Math.floor(place.y);
    if (x < 0 || y < 0 || x >= plane.width || y >= plane.height) return null;
    const reach = data.noun === "surface" ? Math.ceil(POINTER_REACH / this.voxelSize().x) : 0;
    return {
      indices: {
        [plane.axis]: plane.index,
        [plane.down.name]: voxelIndex(plane.down, y),
        [plane.across.name]: voxelIndex(plane.across, x),
      },
      intensity: data.intensities[plane.codes[y * plane.width + x]],
      phase: plane.phase?.[y * plane.width + x],
      id: idNear(plane, x, y, reach),
    };
  }

  // Says what is under a point, or else what the picture covers.
  describe(point) {
    this.hovered = point;
    if (!this.plane) return;
    const found = this.probe(point);
    const parts = [];
    if (found) {
      if (found.id) parts.push(`${data.noun} ${found.id}`);
      if (found.phase) parts.push(`phase ${found.phase}`);
      parts.push([..."zyx"].map(name => `${name} = ${found.indices[name]}`).join(", "));
      if (data.hasInput) parts.push(`intensity about ${Number(found.intensity.toPrecision(3))}`);
    } else {
      const range = axis => `${axis.name} from ${axis.first} to ${voxelIndex(axis, axis.size - 1)}`;
      parts.push(`${this.plane.axis} = ${this.plane.index}`);
      parts.push(`${range(this.plane.down)} down`, `${range(this.plane.across)} across`);
    }
    this.readout.textContent = parts.join("; ");
    this.canvas.title = found?.id ? `${data.noun} ${found.id}` : "";
  }

  listen() {
    const canvas = this.canvas;
    const pointOf = event => ({ x: event.offsetX, y: event.offsetY });
    const distance = (one, other) => Math.hypot(one.x - other.x, one.y - other.y);
    let travelled = 0;

    canvas.addEventListener("wheel", event => {
      // There is nothing to zoom out of, so the page may scroll.
      if (event.deltaY > 0 && this.zoom === 1) return;
      event.preventDefault();
      this.move(2 ** clamp(-event.deltaY / 200, -1, 1), pointOf(event));
    });
    canvas.addEventListener("pointerdown", event => {
      canvas.setPointerCapture(event.pointerId);
      this.pointers.set(event.pointerId, pointOf(event));
      travelled = 0;
    });
    canvas.addEventListener("pointermove", event => {
      const from = this.pointers.get(event.pointerId);
      const to = pointOf(event);
      if (from) {
        this.pointers.set(event.pointerId, to);
        travelled += distance(from, to);
        const otherFinger = [...this.pointers.values()].find(point => point !== to);
        if (otherFinger) this.move(distance(to, otherFinger) / (distance(from, otherFinger) || 1), otherFinger);
        else this.move(1, from, to);
      }
      this.describe(to);
    });
    for (const type of ["pointerup", "pointercancel"]) {
      canvas.addEventListener(type, event => this.pointers.delete(event.pointerId));
    }
    canvas.addEventListener("pointerleave", () => this.describe(null));
    canvas.addEventListener("click", event => {
      const found = this.probe(pointOf(event));
      if (found && travelled <= CLICK_SLACK) this.onPick(found.id, found.indices);
    });
  }
}
