// GPT-2's way to write bytes as text: each byte that does not print takes the next character from U+0100.
const prints = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);

let next = 256;
const CHARACTERS = Array.from({ length: 256 }, (_, byte) =>
  String.fromCharCode(prints(byte) ? byte : next++),
);
const BYTES = new Map(CHARACTERS.map((character, byte) => [character, byte]));

export function spellBytes(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => CHARACTERS[byte]).join('');
}

export function readSpelling(text: string): Uint8Array {
  return Uint8Array.from(
    Array.from(text).flatMap((character) => BYTES.get(character) ?? [...Buffer.from(character)]),
  );
}
