// The buttons that save any img, canvas or svg of a page, by pointer or by keyboard.
//
// A figure needs no markup of its own. Its alt or aria-label names the file, together with the
// input's name, which is the nearest `data-input` on or above it. A saved PNG shows that name and
// a colour key: the figure's `data-key`, as {"meaning": "#colour"}, or else the `.key` swatches
// in the paragraphs between it and its heading.
// An svg must draw its own key, and be styled by attributes, as the style sheet is not saved.

/** Offer a Blob or a URL as a file. */
function download(name, content) {
  const href = content instanceof Blob ? URL.createObjectURL(content) : content;
  Object.assign(document.createElement("a"), {href, download: name}).click();
}

/** Break `text` into lines that fit `width`, after spaces or punctuation where possible. */
function wrapped(text, width, context) {
  const fits = line => context.measureText(line.trimEnd()).width <= width;
  const pieces = text.split(/(?<=[\s/_-])/).flatMap(word => fits(word) ? [word] : [...word]);
  const lines = [""];
  for (const piece of pieces) {
    if (fits(lines.at(-1) + piece)) lines[lines.length - 1] += piece;
    else lines.push(piece);
  }
  return lines;
}

addEventListener("DOMContentLoaded", () => {
  const FIGURES = "img, canvas, svg", SMALLEST_PX = 80, PNG_SCALE = 4;
  // With the extension, this many letters fit a file name's 255 bytes in nearly any script.
  const NAME_LETTERS = 80;
  const isLarge = figure => figure.getBoundingClientRect().width >= SMALLEST_PX;
  const inputOf = figure => figure.closest("[data-input]").dataset.input;
  const newCanvas = (width, height) => Object.assign(document.createElement("canvas"), {width, height});
  const svgUrl = svg => URL.createObjectURL(
    new Blob([new XMLSerializer().serializeToString(svg)], {type: "image/svg+xml"}));

  function fileName(figure) {
    const input = inputOf(figure), label = figure.alt || figure.ariaLabel || "figure";
    const tidy = text => text.replace(/[^\p{L}\p{N}]+/gu, "-");
    // The end of a path tells inputs apart.
    const parts = label.includes(input) ? [label] : [input, label];
    return parts.map(part => [...tidy(part)].slice(-NAME_LETTERS).join("")).join("-").replace(/^-|-$/g, "");
  }

  /** Return the figure's colour key, as pairs of a meaning and a colour. */
  function keyOf(figure) {
    if (figure.dataset.key) return Object.entries(JSON.parse(figure.dataset.key));
    const before = [...document.querySelectorAll("h2, p .key")]
      .filter(one => one.compareDocumentPosition(figure) & Node.DOCUMENT_POSITION_FOLLOWING);
    return before.slice(before.findLastIndex(one => one.matches("h2")) + 1)
      .map(swatch => [swatch.nextSibling.textContent.split(/\.\s/)[0].trim(), swatch.style.background]);
  }

  /** Return `picture` with the name of `figure`'s input and its colour key below. */
  function captioned(picture, figure) {
    const size = Math.round(Math.max(picture.width / 70, 12)), pitch = 1.5 * size, margin = size / 2;
    const font = `${size}px sans-serif`, room = picture.width - 2 * margin;
    const ruler = Object.assign(newCanvas(1, 1).getContext("2d"), {font});
    const name = inputOf(figure), items = (name ? wrapped(name, room, ruler) : []).map((text, line) => ({text, line, x: 0}));
    let [line, x] = [items.length, 0];
    for (const [text, colour] of keyOf(figure)) {
      const width = pitch + ruler.measureText(text).width;
      if (x && x + width > room) [line, x] = [line + 1, 0];
      items.push({text, colour, line, x});
      x += width + size;
    }
    if (!items.length) return picture;
    const canvas = newCanvas(picture.width, picture.height + margin + pitch * (items.at(-1).line + 1));
    const context = Object.assign(canvas.getContext("2d"), {font, textBaseline: "top", fillStyle: "#fff"});
    context.fillRect(0, 0, canvas.width, canvas.height);
    context.drawImage(picture, 0, 0);
    for (const {text, colour, line, x} of items) {
      const [left, top] = [margin + x, picture.height + margin + line * pitch];
      if (colour) Object.assign(context, {fillStyle: colour}).fillRect(left, top, size, size);
      Object.assign(context, {fillStyle: "#1c2330"}).fillText(text, left + (colour ? pitch : 0), top);
    }
    return canvas;
  }

  async function asPng(figure) {
    let picture = figure;
    if (!(figure instanceof HTMLCanvasElement)) {
      const vector = figure instanceof SVGElement, box = figure.getBoundingClientRect();
      const image = Object.assign(new Image(), {src: vector ? svgUrl(figure) : figure.src});
      await image.decode();
      picture = vector ? newCanvas(PNG_SCALE * box.width, PNG_SCALE * box.height) : newCanvas(image.width, image.height);
      picture.getContext("2d").drawImage(image, 0, 0, picture.width, picture.height);
    }
    return new Promise(done => captioned(picture, figure).toBlob(done));
  }

  const panel = Object.assign(document.createElement("div"), {id: "save", hidden: true});
  let figure = null;
  const [, svgButton] = Object.entries({png: asPng, svg: svgUrl}).map(([format, convert]) => {
    const button = panel.appendChild(document.createElement("button"));
    button.textContent = `Save ${format.toUpperCase()}`;
    button.onclick = async () => download(`${fileName(figure)}.${format}`, await convert(figure));
    return button;
  });
  document.body.append(panel);

  function offer({target, type}) {
    if (panel.contains(target)) return;
    const found = target.closest?.(FIGURES), wanted = found && isLarge(found);
    // Scrolling moves the page under a resting pointer. That must not hide a focused figure's buttons.
    if (!wanted && type === "pointerover" && [figure, ...panel.children].includes(document.activeElement)) return;
    panel.hidden = !wanted;
    if (!wanted) return;
    figure = found;
    // Tab then goes from the figure to its buttons.
    if (type === "focusin") (figure.closest("a, button") ?? figure).after(panel);
    else document.body.append(panel);
    const {top, right} = figure.getBoundingClientRect();
    svgButton.hidden = !(figure instanceof SVGElement);
    panel.style.top = `${scrollY + Math.max(top, 0) + 2}px`;
    panel.style.left = `${scrollX + Math.min(right, document.documentElement.clientWidth) - 2}px`;
  }
  addEventListener("pointerover", offer);
  addEventListener("focusin", offer);
  addEventListener("keydown", ({key, target}) => key === "Enter" && target.matches("img, canvas") && target.click());
  addEventListener("load", () => {
    for (const one of [...document.querySelectorAll(FIGURES)].filter(isLarge)) one.tabIndex = 0;
  });
  document.getElementById("save-hint").hidden = !document.querySelector(FIGURES);
});
