// A token for each byte.
import { runTokenizer } from '../../../lib/model/tokenizer-thread.js';

runTokenizer(() => ({
  info: {
    chatTemplate: undefined,
    bosToken: undefined,
    eosToken: undefined,
    addsBos: false,
    stopTokens: [],
    controlTokens: [],
  },
  encode: (text) => Int32Array.from(Buffer.from(text)),
  piece: (token) => (token < 256 ? Uint8Array.of(token) : new Uint8Array()),
}));
