import { runTokenizer } from '../../../lib/model/tokenizer-thread.js';
import type { Script } from './script.js';
import { scriptedTokenizer } from './scripted-tokenizer.js';

runTokenizer((script: Script) => scriptedTokenizer(script).engine);
