// GPT-2's byte-level alphabet, which writes bytes as text: a printable byte stands for itself, and each of the
// others takes the next free character from U+0100.
const prints = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);

let next = 256;
const CHARACTERS = Array.from({ length: 256 }, (_, byte) =>
  String.fromCharCode(prints(byte) ? byte : next++),
);
const BYTES = new Map(CHARACTERS.map((character, byte) => [character, byte]));

export function toByteLevel(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => CHARACTERS[byte]).join('');
}

export function fromByteLevel(text: string): Uint8Array {
  return Uint8Array.from(
    Array.from(text).flatMap((character) => BYTES.get(character) ?? [...Buffer.from(character)]),
  );
}
