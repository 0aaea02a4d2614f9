// The thread that owns a GGUF model, in a process of its own.
import { serve } from '../model/serve.js';
import { loadEngine } from './engine.js';

await serve(loadEngine);
