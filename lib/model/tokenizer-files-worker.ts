// The thread of a tokenizer that is read from a folder.
import { readTokenizer } from './tokenizer-files.js';
import { runTokenizer } from './tokenizer-thread.js';

runTokenizer(readTokenizer);
