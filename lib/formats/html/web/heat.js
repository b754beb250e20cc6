import {counted, element, formatTime, percent, placed} from './common.js';
import {captionFor, scaleOf, ticksOf} from './histogram.js';

// The cells come column by column, and a negative number stands for so many empty ones.
function* filledCells({levels, cells}) {
  let at = 0;
  for (const count of cells) {
    if (count > 0) yield {column: Math.floor(at / levels), level: at % levels, count};
    at += count > 0 ? 1 : -count;
  }
}

function lossesOf({losses}) {
  return [...losses.matchAll(/1+/g)].map(
    run => placed(element('div', 'loss'), run.index / losses.length, run[0].length / losses.length));
}

export function heatMap(row, timeAxis) {
  const {columns, levels} = row.heat;
  const scale = scaleOf(row);
  const timeAt = share => formatTime(timeAxis.from + share * (timeAxis.until - timeAxis.from));
  const durationAt = level => formatTime(scale.timeAt(level / levels));
  const most = Math.max(...row.heat.cells);
  const losses = lossesOf(timeAxis);
  const cells = new Map();

  for (const cell of filledCells(row.heat)) {
    const box = placed(element('div', 'cell'), cell.column / columns, 1 / columns);
    // On a logarithmic scale too, so that one slow span shows beside a million quick ones.
    const opacity = 0.4 + 0.6 * Math.log(cell.count) / Math.log(Math.max(most, 2));
    Object.assign(box.style, {bottom: percent(cell.level / levels), height: percent(1 / levels), opacity});
    cells.set(box, cell);
  }
  const map = element('div', 'heat', ...losses, ...cells.keys(), ...ticksOf([0, 0.5, 1], timeAt),
                      element('span', 'level top', formatTime(row.max)), element('span', 'level', formatTime(row.min)));
  const text = `Durations over time${losses.length ? '; hatched where the trace is not whole' : ''}`;
  const caption = captionFor(map, text, target => {
    if (!cells.has(target)) return null;
    const {column, level, count} = cells.get(target);
    return `${counted(count, 'span')} of ${durationAt(level)} to ${durationAt(level + 1)}, from ${timeAt(column / columns)}`;
  });
  return element('div', '', caption, map);
}
