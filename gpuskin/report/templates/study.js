// The table of a study, a page of rows at a time, with its plots and its ticks.
// `study` is from report/study.py. A row's cells are the sheet's columns, and then its figures.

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
const columns = [...study.described, ...study.figures].map((name, index) => {
  const described = index < study.described.length, of = row => row.cells[index];
  const values = rows.map(of).filter(value => !isBlank(value));
  // In the sheet, 007 is a name and not a number.
  const isNumber = value => described ? /^-?(0|[1-9]\d*)(\.\d+)?$/.test(value) : typeof value === "number";
  return {
    name, described, of, numeric: values.every(isNumber), levels: new Set(values).size,
    title: described ? name : titleOf(name), measure: !described && !SETTINGS.includes(name),
  };
});
const subjectColumn = columns.find(column => column.described && column.name === study.subjectColumn);

// The browser stores the ticks for good, and the order, Find and By until the tab closes.

/** Return a record in `storage`. A browser that forbids storage keeps it until the page is left. */
function kept(storage) {
  const key = `gpuskin review ${location.pathname}`;
  let value = {};
  const attempt = action => { try { action(window[storage]); } catch { /* Forbidden, or full. */ } };
  return {
    get: () => (attempt(store => value = JSON.parse(store.getItem(key)) ?? {}), value),
    set: fresh => (value = fresh, attempt(store => store.setItem(key, JSON.stringify(fresh)))),
  };
}
const keptTicks = kept("localStorage"), keptView = kept("sessionStorage");
// `by` and `sort` are titles, since a later run may add columns.
const view = {by: null, find: "", sort: "state", sign: 1, first: 0, ...keptView.get()};

// The ticks. Another tab may show an earlier run, so a page stores only the tick that was clicked.

const isExcluded = row => row.state === "excluded";
const changedRows = () => rows.filter(row => row.ticked !== isExcluded(row));

function loadTicks() {
  const ticks = keptTicks.get();
  rows.forEach(row => row.ticked = ticks[row.id] ?? isExcluded(row));
  const changed = changedRows(), count = rows.filter(row => row.ticked).length;
  const pending = changed.length === 1 ? "1 change is" : `${changed.length} changes are`;
  byId("ticked").textContent = `${count} ticked${changed.length ? `; ${pending} not in results.csv yet.` : ""}`;
  byId("undo").hidden = !changed.length;
}

/** Drop the ticks that a run has applied, so that they cannot contradict a later sheet. */
function dropAppliedTicks() {
  const ticks = keptTicks.get();
  for (const row of rows) if (ticks[row.id] === isExcluded(row)) delete ticks[row.id];
  keptTicks.set(ticks);
}

/** Return the rows that Find matches. An input's whole name matches it alone: #1 is not #10. */
function foundRows() {
  const named = rows.filter(row => [row.name, row.path].includes(view.find)), wanted = view.find.toLowerCase();
  const mentions = row => [row.path, ...row.notes].some(text => text.toLowerCase().includes(wanted));
  // A path from results.csv may be absolute, and the page has only its end. The longest end wins.
  const ends = rows.filter(row => view.find.replaceAll("\\", "/").endsWith(`/${row.name}`))
    .sort((a, b) => b.name.length - a.name.length);
  return [named, rows.filter(mentions)].find(some => some.length) ?? ends.slice(0, 1);
}

// The plots.

const FEW_LEVELS = 4, MANY_LEVELS = 24;
// Thickness is what most studies are about. Coverage and marks describe the measurement, not the skin.
const rankOf = ({name}) => /coverage|^marks$/.test(name) ? 2 : /thickness|viable/.test(name) ? 0 : 1;
const measures = columns.filter(column => column.measure && column.numeric && column.levels > 1)
  .sort((a, b) => rankOf(a) - rankOf(b));
const folderOf = row => row.name.split("/")[0];
const groupings = [
  ...columns.filter(column => column.described && column.levels),
  ...rows.some(row => row.name.includes("/"))
    ? [{title: "top folder", of: folderOf, levels: new Set(rows.map(folderOf)).size}] : [],
  {title: "state", of: row => row.state, levels: 1},
  ...columns.filter(column => !column.described && !measures.includes(column) && column.levels > 1),
];
const isContinuous = by => by.numeric && by.levels > FEW_LEVELS && by !== subjectColumn;
// A column of a few levels, such as the study's groups, says more than one of subjects' names.
const usualGrouping =
  groupings.find(by => by.described && by !== subjectColumn && by.levels > 1 && by.levels <= FEW_LEVELS)
  ?? groupings.find(by => isContinuous(by) || by.levels <= MANY_LEVELS);
const grouping = () => groupings.find(by => by.title === view.by) ?? usualGrouping;

function drawPlots() {
  const by = grouping(), continuous = isContinuous(by), found = new Set(view.find ? foundRows() : []);
  const placeOf = row => continuous ? +by.of(row) : isBlank(by.of(row)) ? "–" : String(by.of(row));
  const measured = rows.filter(row => !row.ticked && !["none", "failed", "stale", "excluded"].includes(row.state)
                                      && !(continuous && isBlank(by.of(row))))
    .sort((a, b) => inOrder(a.name, b.name));  // So that sorting the table moves no point.
  const groups = continuous ? null : [...new Set(measured.map(placeOf))].sort(by.numeric ? (a, b) => a - b : inOrder);
  byId("plots").replaceChildren(...measures.flatMap(measure => {
    const points = measured.filter(row => !isBlank(measure.of(row))).map(row => ({
      x: placeOf(row), y: measure.of(row), name: row.path, subject: subjectColumn?.of(row),
      doubtful: row.state === "check", found: found.has(row),
    }));
    const bars = !measure.name.endsWith("direction_deg");  // 179° is next to 1°, so a median means nothing.
    return points.length ? [plot(points, {title: measure.title, across: by.title, groups, choose: goTo, bars})] : [];
  }));
}

function goTo({name}) {
  change({find: name, first: 0});
  byId("tools").scrollIntoView();
}

// The table.

const headings = [
  {title: "exclude", numeric: true, of: row => -row.ticked},
  {title: "state", numeric: true, of: row => row.rank},
  {title: "input", of: row => row.name},
  {title: ""},
  ...columns,
];

function cellText(value) {
  if (isBlank(value)) return "";
  return typeof value === "number" && !Number.isInteger(value) ? String(+value.toPrecision(4)) : String(value);
}

/** Return the input's name as results.csv has it, with the folder that all share in grey. */
function nameOf({name, path, link}) {
  const shared = path.replaceAll("\\", "/").endsWith(name) ? path.length - name.length : 0;
  return make(link ? "a" : "span", link ? {href: link} : {},
              make("span", {className: "folder"}, path.slice(0, shared)), path.slice(shared));
}

function tableRow(row) {
  const tick = make("input", {type: "checkbox", checked: row.ticked, ariaLabel: `Exclude ${row.path}`, autocomplete: "off"});
  tick.onchange = () => { keptTicks.set({...keptTicks.get(), [row.id]: tick.checked}); loadTicks(); drawPlots(); };
  const pictures = row.thumbnails.map(one => thumbnail(one, `${row.path} ${one.label}`));
  pictures.forEach(picture => picture.dataset.input = row.path);
  return make("tr", {},
    make("td", {}, tick),
    make("td", {}, make("span", {className: `state ${row.state}`}, row.state)),
    make("td", {className: "input"}, nameOf(row), ...row.notes.map(note => make("p", {}, note))),
    make("td", {className: "pictures"}, ...pictures),
    ...columns.map(column => make("td", {}, cellText(column.of(row)))));
}

function drawTable() {
  const column = headings.find(heading => heading.title === view.sort) ?? headings[1];
  const order = (a, b) => column.numeric ? a - b : inOrder(a, b);
  const found = foundRows().sort((one, other) => {
    const [a, b] = [column.of(one), column.of(other)];
    return isBlank(a) - isBlank(b) || view.sign * order(a, b);
  });
  if (view.first >= found.length) view.first = 0;
  const {first} = view, shown = found.slice(first, first + PAGE_ROWS);
  document.querySelectorAll("#results th").forEach((cell, index) =>
    cell.ariaSort = headings[index] !== column ? null : view.sign > 0 ? "ascending" : "descending");
  document.querySelector("#results tbody").replaceChildren(...shown.map(tableRow));
  byId("shown").textContent = `${first + Boolean(shown.length)} to ${first + shown.length} of ${found.length}`;
  byId("results").scrollTop = 0;
  byId("previous").disabled = !first;
  byId("next").disabled = first + PAGE_ROWS >= found.length;
}

/** Change the view. The controls, the table and the plots are all drawn from it, so they agree. */
function change(changes) {
  keptView.set(Object.assign(view, changes));
  byId("by").selectedIndex = groupings.indexOf(grouping());
  byId("find").value = view.find;
  drawTable();
  drawPlots();
}

const sortBy = ({title}) => change({sort: title, sign: view.sort === title ? -view.sign : 1, first: 0});
document.querySelector("#results thead").append(make("tr", {}, ...headings.map(heading => make(
  "th", {}, heading.of ? make("button", {onclick: () => sortBy(heading)}, heading.title) : ""))));
byId("measures").hidden = !measures.length;
byId("by").append(...groupings.map(by => new Option(by.title)));
byId("by").onchange = ({target}) => change({by: groupings[target.selectedIndex].title});
byId("find").oninput = ({target}) => change({find: target.value, first: 0});
byId("previous").onclick = () => change({first: view.first - PAGE_ROWS});
byId("next").onclick = () => change({first: view.first + PAGE_ROWS});
byId("undo").onclick = () => { keptTicks.set({}); refresh(); };
byId("download").onclick = () =>
  download("sheet.csv", new Blob([csvText(sheetWith(study.sheet, changedRows()))], {type: "text/csv"}));

function refresh() {
  loadTicks();
  change({});
}
dropAppliedTicks();
refresh();
// The ticks may have changed in another tab, or while this page waited in the browser's history.
addEventListener("storage", refresh);
addEventListener("pageshow", ({persisted}) => persisted && refresh());
