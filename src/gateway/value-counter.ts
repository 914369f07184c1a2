const [QUOTE, BACKSLASH, COMMA, OPEN_LIST, OPEN_OBJECT, CLOSE_LIST, CLOSE_OBJECT, SPACE] =
  Buffer.from('"\\,[{]} ');

/**
 * Counts the values in a JSON text as its chunks arrive, so that a text with too many can be refused without
 * parsing it.
 */
export class ValueCounter {
  count = 0;
  #state: 'before-value' | 'after-value' | 'string' | 'escape' = 'before-value';

  add(chunk: Uint8Array): void {
    let state = this.#state;
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at] as number;
      if (state === 'string') {
        if (byte === BACKSLASH) state = 'escape';
        else if (byte === QUOTE) state = 'after-value';
      } else if (state === 'escape') state = 'string';
      else if (byte > (SPACE as number)) {
        // A member of an object is counted at its key.
        if (state === 'before-value' && byte !== CLOSE_LIST && byte !== CLOSE_OBJECT) this.count++;
        if (byte === QUOTE) state = 'string';
        else
          state =
            byte === COMMA || byte === OPEN_LIST || byte === OPEN_OBJECT ? 'before-value' : 'after-value';
      }
    }
    this.#state = state;
  }
}
