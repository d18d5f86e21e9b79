// The table of a study, a page of rows at a time, with its plots and its sheet.
// `study` is from report/study.py. A row's cells are its subject's columns, and then its figures.

const PAGE_ROWS = 50, SETTINGS = ["pixel_size_um", "z_step_um"];
const {rows} = study, byId = id => document.getElementById(id);
const inOrder = new Intl.Collator(undefined, {numeric: true}).compare;
const isBlank = value => value === null || value === "";
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const titleOf = name => name.replace(/_um$/, " (µm)").replace(/_px$/, " (px)").replace(/_deg$/, " (°)")
  .replace(/_per_mm2$/, " per mm²").replace(/_mm2$/, " (mm²)").replaceAll("_", " ")
  .replace(/\b(dej|sd)\b/g, short => short.toUpperCase());
const columns = [...study.subjects, ...study.figures].map((name, index) => {
  const subject = index < study.subjects.length, of = row => row.cells[index];
  const values = rows.map(of).filter(value => !isBlank(value));
  // A subject's 007 is a name.
  const isNumber = value => subject ? /^-?(0|[1-9]\d*)(\.\d+)?$/.test(value) : typeof value === "number";
  return {title: subject ? name : titleOf(name), of, numeric: values.every(isNumber),
          measure: !subject && !SETTINGS.includes(name), subject, levels: new Set(values).size};
});
rows.forEach(row => row.ticked = row.state === "excluded");

// The plots.

const FEW_LEVELS = 4, measures = columns.filter(column => column.measure && column.numeric && column.levels > 1);
const groupings = [
  ...columns.filter(column => column.subject && column.levels),
  ...rows.some(row => row.name.includes("/")) ? [{title: "folder", of: row => row.name.split("/")[0]}] : [],
  {title: "quality", of: row => row.state},
  ...columns.filter(column => !column.subject && !measures.includes(column) && column.levels > 1),
];
byId("measures").hidden = !measures.length;
byId("by").append(...groupings.map(grouping => new Option(grouping.title)));
// A column of a few levels, such as the study's groups, says more than one of subjects' names.
byId("by").selectedIndex = Math.max(
  groupings.findIndex(one => one.subject && one.levels > 1 && one.levels <= FEW_LEVELS), 0);

function drawPlots() {
  const by = groupings[byId("by").selectedIndex], continuous = by.numeric && by.levels > FEW_LEVELS;
  const placeOf = row => continuous ? +by.of(row) : isBlank(by.of(row)) ? "–" : String(by.of(row));
  const kept = rows.filter(row => !row.ticked && !["none", "failed", "excluded"].includes(row.state)
                                  && !(continuous && isBlank(by.of(row))));
  const groups = continuous ? null : [...new Set(kept.map(placeOf))].sort(by.numeric ? (a, b) => a - b : inOrder);
  byId("plots").replaceChildren(...measures.flatMap(measure => {
    const points = kept.filter(row => !isBlank(measure.of(row)))
      .map(row => ({x: placeOf(row), y: measure.of(row), doubtful: row.state === "check", name: row.name}));
    return points.length ? [plot(points, {title: measure.title, across: by.title, groups, choose: goTo})] : [];
  }));
}

// The table.

const stateColumn = {title: "quality", numeric: true, of: row => study.states.indexOf(row.state)};
const headings = [
  {title: "exclude", numeric: true, of: row => -row.ticked},
  stateColumn,
  {title: "input", of: row => row.name},
  {title: ""},
  ...columns,
];
let first = 0, sorted = {};

function cellText(value) {
  if (isBlank(value)) return "";
  return typeof value === "number" && !Number.isInteger(value) ? String(+value.toPrecision(4)) : String(value);
}

function tableRow(row) {
  const tick = make("input", {type: "checkbox", checked: row.ticked, ariaLabel: `Exclude ${row.name}`});
  tick.onchange = () => { row.ticked = tick.checked; countTicks(); drawPlots(); };
  return make("tr", {},
    make("td", {}, tick),
    make("td", {}, make("span", {className: `state ${row.state}`}, row.state)),
    make("td", {className: "input"}, make(row.link ? "a" : "span", row.link ? {href: row.link} : {}, row.name),
         ...row.notes.map(note => make("p", {}, note))),
    make("td", {className: "pictures"}, ...row.thumbnails.map(one => thumbnail(one, `${row.name} ${one.label}`))),
    ...row.cells.map(value => make("td", {}, cellText(value))));
}

function drawTable(from = 0) {
  const wanted = byId("find").value.toLowerCase();
  const found = rows.filter(row => [row.name, ...row.notes].some(text => text.toLowerCase().includes(wanted)));
  const shown = found.slice(first = from, from + PAGE_ROWS);
  document.querySelector("#results tbody").replaceChildren(...shown.map(tableRow));
  byId("shown").textContent = `${first + Boolean(shown.length)} to ${first + shown.length} of ${found.length}`;
  byId("results").scrollTop = 0;
  byId("previous").disabled = !first;
  byId("next").disabled = first + PAGE_ROWS >= found.length;
}

function sortBy(column) {
  const sign = sorted.column === column ? -sorted.sign : 1;
  const order = (a, b) => column.numeric ? a - b : inOrder(a, b);
  rows.sort((one, other) => {
    const [a, b] = [column.of(one), column.of(other)];
    return isBlank(a) - isBlank(b) || sign * order(a, b);
  });
  sorted = {column, sign};
  document.querySelector("#results thead").replaceChildren(make("tr", {}, ...headings.map(heading => make(
    "th", {ariaSort: heading !== column ? null : sign > 0 ? "ascending" : "descending"},
    heading.of ? make("button", {onclick: () => sortBy(heading)}, heading.title) : ""))));
  drawTable();
}

function goTo({name}) {
  byId("find").value = name;
  drawTable();
  byId("tools").scrollIntoView();
}

// The sheet.

function countTicks() {
  byId("ticked").textContent = `${rows.filter(row => row.ticked).length} ticked`;
}

function sheetText() {
  const spacings = [...new Set(rows.flatMap(row => Object.keys(row.spacing)))];
  const lines = [...rows].sort((a, b) => inOrder(a.name, b.name)).map(row => [
    row.name, ...spacings.map(name => row.spacing[name] ?? ""), row.ticked ? "yes" : "no",
    ...row.cells.slice(0, study.subjects.length),
  ]);
  // As in results.csv, text that a spreadsheet would run as a formula gets a leading apostrophe.
  const guarded = text => /^[=+\-@\t\r\n]/.test(text) && !/^-\d+(\.\d+)?$/.test(text) ? `'${text}` : text;
  const quoted = cell => `"${guarded(String(cell)).replaceAll('"', '""')}"`;
  const header = ["input", ...spacings, "exclude", ...study.subjects];
  return `\ufeff${[header, ...lines].map(line => line.map(quoted).join(",")).join("\r\n")}\r\n`;
}

byId("by").onchange = drawPlots;
byId("find").oninput = () => drawTable();
byId("previous").onclick = () => drawTable(first - PAGE_ROWS);
byId("next").onclick = () => drawTable(first + PAGE_ROWS);
byId("download").onclick = () => download("sheet.csv", new Blob([sheetText()], {type: "text/csv"}));
sortBy(stateColumn);
countTicks();
drawPlots();
