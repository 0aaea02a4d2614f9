import { isUtf8 } from 'node:buffer';
import { expect, test } from 'vitest';
import { Grammars } from '../../lib/model/grammar.js';

test('a grammar allows a character, byte by byte, only if it is UTF-8', async () => {
  const bytes = Uint8Array.from({ length: 256 }, (_, i) => i);
  const grammars = new Grammars({ bytes, offsets: Uint32Array.from({ length: 257 }, (_, i) => i) });
  for (const first of [0xc0, 0xc1, 0xc2, 0xe0, 0xe1, 0xed, 0xf0, 0xf1, 0xf4, 0xf5, 0xf7]) {
    for (const second of [0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf]) {
      const character = Uint8Array.of(first, second, 0x80, 0x80).subarray(
        0,
        first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4,
      );
      const matcher = await grammars.match('root ::= [^"]', new Int32Array());
      const allowed = character.every((byte) => matcher.allows(byte) && (matcher.accept(byte) ?? true));
      matcher.close();
      expect(allowed, Buffer.from(character).toString('hex')).toBe(isUtf8(character));
    }
  }
});
