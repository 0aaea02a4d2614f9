// The thread that owns a GGUF model, in a process of its own.
import { runWorker } from '../model/worker-main.js';
import { loadEngine } from './engine.js';

runWorker(loadEngine);
