// The sheet that the review page offers: the user's own, with the ticks added as exclusions.

/** Return the header and rows of `sheet`, a UserSheet of report/study.py, with `changed` inputs. */
function sheetWith(sheet, changed) {
  const header = [...sheet.header], columnOf = (known, name) => known ?? header.push(name) - 1;
  const input = columnOf(sheet.input_column, "input"), exclude = columnOf(sheet.exclude_column, "exclude");
  const padded = cells => header.map((_, column) => cells[column] ?? ""), lines = sheet.rows.map(padded);
  for (const {name, ticked, sheetRows} of changed) {
    // An input's own row overrides those of its folder or subject, so a "no" may need a row too.
    const own = sheetRows.length ? sheetRows : [lines.push(Object.assign(padded([]), {[input]: name})) - 1];
    for (const line of own) lines[line][exclude] = ticked ? "yes" : "no";
  }
  return [header, ...lines];
}

function csvText(lines) {
  // As in results.csv, text that a spreadsheet would run as a formula gets a leading apostrophe.
  const guarded = text => /^[=+\-@\t\r\n]/.test(text) && !/^-\d+([.,]\d+)?$/.test(text) ? `'${text}` : text;
  const quoted = cell => `"${guarded(cell).replaceAll('"', '""')}"`;
  return `\ufeff${lines.map(line => line.map(quoted).join(",")).join("\r\n")}\r\n`;
}
