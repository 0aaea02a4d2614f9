// The thread of a GGUF model's tokenizer, in the model's process.
import { runTokenizer } from '../model/tokenizer-thread.js';
import { openTokenizer } from './tokenizer.js';

runTokenizer(openTokenizer);
