// A thread of the render pool.
import { connectToParent } from '../model/thread.js';
import type { RenderCalls } from './render-pool.js';
import { Renderer } from './renderer.js';

let renderer: Renderer;

connectToParent({
  start(settings) {
    renderer = new Renderer(settings);
  },
  describe: () => renderer.describe(),
  render: (request) => renderer.render(request),
  compile: (...args) => renderer.compile(...args),
} satisfies RenderCalls);
