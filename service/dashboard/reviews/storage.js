// Records of a reviewer's work in the browser's local storage, which outlasts a reload and a closed tab.

const PREFIX = "recallwatch.review.";
// Records that the browser refused to store, as when its storage is full. They last until the page is closed.
const unstored = new Map();

export const isStorageFailing = () => unstored.size > 0;

/** A record is named by a list of values. Returns null if there is none. */
export const load = (name) => read(PREFIX + JSON.stringify(name));

export function save(name, record) {
  const [key, text] = [PREFIX + JSON.stringify(name), JSON.stringify(record)];
  try {
    localStorage.setItem(key, text);
    unstored.delete(key);
  } catch {
    unstored.set(key, text);
  }
}

export function remove(name) {
  const key = PREFIX + JSON.stringify(name);
  unstored.delete(key);
  localStorage.removeItem(key);
}

/** Returns the records whose names begin with these values. */
export function loadAll(start) {
  const prefix = `${PREFIX}${JSON.stringify(start).slice(0, -1)},`;
  const keys = new Set([...Object.keys(localStorage), ...unstored.keys()]);
  return [...keys].filter((key) => key.startsWith(prefix)).map(read).filter(Boolean);
}

function read(key) {
  try {
    return JSON.parse(unstored.get(key) ?? localStorage.getItem(key));
  } catch {
    return null;
  }
}
