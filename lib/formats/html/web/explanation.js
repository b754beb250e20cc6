// What `tracebpf explain` says, with bars for the causes and a pair of flame graphs.
import {addSection, barLine, element, isolated} from './common.js';
import {Flame} from './flame.js';
import {timeline} from './timeline.js';

function lineOf(line) {
  if ('heading' in line) return element('h3', 'headline', isolated(line.heading));
  if ('sentence' in line) return element('p', 'sentence', isolated(line.sentence));
  if ('note' in line) return barLine('', 0, '', element('span', 'note', isolated(line.note)));
  return barLine(line.time, line.permille / 1000, line.state ?? 'unknown', isolated(line.place, 'place'), ' ',
                 isolated(line.why));
}

// Returns the flame graphs that it has added.
export function showExplanations({explanations = [], afterword = []}) {
  const flames = [];
  const cards = explanations.map(({lines, instances, frames, isChosen}, at) => {
    const card = element('div', 'card padded', ...lines.map(lineOf));
    if (frames?.length) {
      flames.push(new Flame(`why${at + 1}`, frames, [isChosen ? 'Chosen' : 'Slowest', 'Typical']));
      card.append(flames.at(-1).element);
    }
    card.append(...instances.flatMap(instance => [lineOf(instance), timeline(instance)]));
    return card;
  });
  if (afterword.length) cards.push(element('div', 'card padded', ...afterword.map(lineOf)));
  if (cards.length) {
    addSection('why', 'Why the slowest were slow', 'Times are means for one span, along its critical path.', ...cards);
  }
  return flames;
}
