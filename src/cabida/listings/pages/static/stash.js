// A map that outlives a reload and Back. Each tab has its own.
export class Stash extends Map {
  #name;

  constructor(name) {
    super();
    this.#name = `cabida ${name}`;
    this.load();
  }

  // A page that Back brings out of the browser's cache has missed what later pages did.
  load() {
    try {
      const kept = JSON.parse(sessionStorage.getItem(this.#name)) ?? [];
      super.clear();
      for (const [key, value] of kept) super.set(key, value);
    } catch {
      // Storage is switched off. The page still asks before it is left.
    }
  }

  set(key, value) {
    super.set(key, value);
    this.#write();
    return this;
  }

  delete(key) {
    return super.delete(key) && (this.#write(), true);
  }

  #write() {
    try {
      sessionStorage.setItem(this.#name, JSON.stringify([...this]));
    } catch {
      // It is full or switched off, as above.
    }
  }
}
