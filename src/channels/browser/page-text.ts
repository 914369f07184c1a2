import { setTimeout as sleep } from 'node:timers/promises';
import type { Frame } from 'playwright-core';

/** How long a page's frames get to give their text. One that never loads, or is stuck, never answers. */
const FRAMES_WITHIN_MS = 2000;
const MAX_FRAMES = 50;

const ownTextOf = async (frame: Frame): Promise<string> =>
  String(await frame.evaluate('document.body?.innerText ?? ""'));

const framesBelow = (frame: Frame): Frame[] =>
  frame.childFrames().flatMap((child) => [child, ...framesBelow(child)]);

async function isVisible(frame: Frame): Promise<boolean> {
  const parent = frame.parentFrame();
  if (!parent) return true;
  const element = await frame.frameElement();
  return (await element.isVisible().finally(() => element.dispose())) && isVisible(parent);
}

/** The visible text of a page, followed by that of each visible frame in it. */
export async function textOf(main: Frame): Promise<string> {
  const own = await ownTextOf(main);
  const frames = framesBelow(main).slice(0, MAX_FRAMES);
  if (frames.length === 0) return own;
  const late = sleep(FRAMES_WITHIN_MS, '', { ref: false });
  const visibleTextOf = async (frame: Frame): Promise<string> =>
    (await isVisible(frame)) ? ownTextOf(frame) : '';
  // A frame may be removed, or navigate, while it is read.
  const texts = await Promise.all(
    frames.map((frame) => Promise.race([visibleTextOf(frame).catch(() => ''), late])),
  );
  return [own, ...texts].filter((text) => text.trim()).join('\n\n');
}
