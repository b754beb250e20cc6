// Starts the page. embed.sh joins the modules into one, so their top-level names must differ.
import {addNotice, byId} from './common.js';
import {showComparison} from './comparison.js';
import {Search} from './search.js';
import {showTrace} from './trace.js';

function show(data) {
  const {table, flames} = 'changes' in data ? showComparison(data) : showTrace(data);
  const search = new Search(table, flames);
  const restore = () => {
    for (const part of [table, ...flames, search]) part.restore();
    flames.find(flame => flame.top !== flame.root)?.element.scrollIntoView();
    table.scrollToOpen();
  };

  restore();
  addEventListener('hashchange', restore);
}

// Paper has nothing to click on.
function openAllForPrint() {
  const closed = document.querySelectorAll('.waits details:not([open])');
  for (const details of closed) details.open = true;
  addEventListener('afterprint', () => closed.forEach(details => { details.open = false; }), {once: true});
}

try {
  show(JSON.parse(byId('data').textContent));
  addEventListener('beforeprint', openAllForPrint);
} catch (error) {
  addNotice('', ['This file is cut short or damaged; write it again.']);
  throw error;
}
