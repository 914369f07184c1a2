import { randomBytes } from 'node:crypto';
import {
  type CallToolResult,
  type InputRequiredResult,
  inputRequired,
  type ServerContext,
} from '@modelcontextprotocol/server';
import type { Approval, Linked } from '../../../shared/approval.js';
import { hasCode } from '../../../shared/errors.js';
import { fingerprintOf } from '../../../shared/fingerprint.js';
import { isObject } from '../../../shared/json.js';
import type { WritClient } from '../../client.js';
import { questionOf } from './approval-question.js';
import { OBSERVATION_KEY } from './target-tool.js';

/** How long a call waits for an answer, up to 2025-11-25. */
const ANSWER_WITHIN_MS = 600_000;
/** One call can need several approvals: of its session's environment, and then of its command. */
const MAX_QUESTIONS_PER_CALL = 3;
const MAX_OPEN_QUESTIONS = 256;
/** Nobody reads a question and declines it faster than this. */
const FASTEST_PERSON_MS = 500;
const QUESTION_KEY = 'approval';

/** A tool call that may need approvals. */
export interface AskableCall {
  /** The tool's name and arguments. */
  params: object;
  context: ServerContext;
  /** Whether the client is known to decline every form by itself when it runs with no person. */
  mayDeclineUnattended: boolean;
  /** Runs the tool. `earlier` is the result of the same call before a question was answered. */
  run(earlier?: CallToolResult): Promise<CallToolResult>;
}

interface OpenQuestion {
  approvalId: string;
  /** The hash of the call that was interrupted. */
  callHash: string;
  askedAt: number;
  earlier: CallToolResult;
}

/** The approval that a result waits for. A target writes its tool's structured content, but not the Observation. */
function approvalIdIn({ _meta, structuredContent }: CallToolResult): string | undefined {
  const observation = _meta?.[OBSERVATION_KEY] ?? structuredContent;
  const error = isObject(observation) ? observation.error : undefined;
  return isObject(error) && typeof error.approvalId === 'string' ? error.approvalId : undefined;
}

/**
 * Asks the person at an MCP client to decide an approval. An answer comes only from the protocol's own fields, which
 * the client fills in, and never from a tool's arguments, which the model writes.
 */
export class Elicitation {
  /** The questions put to clients of 2026-07-28, oldest first, by their random `requestState`. */
  readonly #open = new Map<string, OpenQuestion>();

  constructor(private readonly client: WritClient) {}

  /** Up to 2025-11-25, the server sends the question, and the call stays open until the answer. */
  async askDuringCall(call: AskableCall): Promise<CallToolResult> {
    let result = await call.run();
    let answeredId: string | undefined;
    for (let count = 0; count < MAX_QUESTIONS_PER_CALL; count++) {
      const approval = await this.#findAskable(result, answeredId);
      if (!approval) break;
      const askedAt = Date.now();
      const answer = await this.#awaitAnswer(approval, call.context);
      if (call.context.mcpReq.signal.aborted) break;
      answeredId = approval.approvalId;
      await this.#record(answer, { approvalId: answeredId, askedAt }, call);
      // Running the call again after its approval expired or was withdrawn would open another, with nobody there.
      const { state } = await this.client.approvals.get(answeredId);
      if (answer === undefined && state !== 'approved' && state !== 'denied') break;
      result = await call.run(result);
    }
    return result;
  }

  /**
   * From 2026-07-28, the call returns the question, and the client repeats the call with the answer. A `requestState`
   * counts once, and only for the call that it was made for. With any other, the call is a new one.
   */
  async askBetweenCalls(call: AskableCall): Promise<CallToolResult | InputRequiredResult> {
    const { requestState, inputResponses } = call.context.mcpReq;
    const asked = this.#take(requestState<string>(), call);
    if (asked) await this.#record(inputResponses?.[QUESTION_KEY], asked, call);
    const result = await call.run(asked?.earlier);
    const approval = await this.#findAskable(result, asked?.approvalId);
    if (!approval) return result;

    const state = randomBytes(24).toString('base64url');
    const { approvalId } = approval;
    const callHash = fingerprintOf(call.params);
    this.#open.set(state, { approvalId, callHash, askedAt: Date.now(), earlier: result });
    const [oldest] = this.#open.keys();
    if (oldest && this.#open.size > MAX_OPEN_QUESTIONS) this.#open.delete(oldest);
    const inputRequests = { [QUESTION_KEY]: inputRequired.elicit(questionOf(approval)) };
    return inputRequired({ inputRequests, requestState: state });
  }

  #take(state: string | undefined, { params }: AskableCall): OpenQuestion | undefined {
    if (state === undefined) return undefined;
    const asked = this.#open.get(state);
    this.#open.delete(state);
    return asked?.callHash === fingerprintOf(params) ? asked : undefined;
  }

  /** The approval that the result waits for, if this token may decide it and this call has not just asked about it. */
  async #findAskable(result: CallToolResult, answeredId?: string): Promise<Linked<Approval> | undefined> {
    const approvalId = approvalIdIn(result);
    if (!approvalId || approvalId === answeredId) return undefined;
    const approval = await this.client.approvals.get(approvalId);
    return approval.mayApproveOwn && approval.state === 'pending' ? approval : undefined;
  }

  /** Resolves to nothing if the client fails or takes too long, or if the approval is decided elsewhere first. */
  async #awaitAnswer(approval: Linked<Approval>, { mcpReq }: ServerContext): Promise<unknown> {
    const decidedElsewhere = new AbortController();
    let isOpen = true;
    const watch = async (): Promise<void> => {
      while (isOpen) {
        const { state } = await this.client.approvals.get(approval.approvalId, '30s');
        if (isOpen && state !== 'pending') return decidedElsewhere.abort();
      }
    };
    // If the gateway cannot be watched, the person can still answer.
    watch().catch(() => {});
    const signal = AbortSignal.any([mcpReq.signal, decidedElsewhere.signal]);
    const question = { method: 'elicitation/create', params: questionOf(approval) } as const;
    const answer = await mcpReq.send(question, { signal, timeout: ANSWER_WITHIN_MS }).catch(() => undefined);
    isOpen = false;
    return answer;
  }

  /** Approves on an explicit yes, and denies on a no. Any other answer leaves the approval pending. */
  async #record(
    answer: unknown,
    { approvalId, askedAt }: Pick<OpenQuestion, 'approvalId' | 'askedAt'>,
    { mayDeclineUnattended }: AskableCall,
  ): Promise<void> {
    const { action, content } = isObject(answer) ? answer : { action: undefined, content: undefined };
    const choice = action === 'accept' && isObject(content) ? content.approve : undefined;
    const isAutomatic = mayDeclineUnattended && Date.now() - askedAt < FASTEST_PERSON_MS;
    const { approvals } = this.client;
    try {
      if (choice === true) await approvals.approve(approvalId, undefined, 'elicitation');
      else if (choice === false || (action === 'decline' && !isAutomatic))
        await approvals.deny(approvalId, 'declined in the MCP client', 'elicitation');
    } catch (error) {
      // The approval expired, or was decided elsewhere. Running the call again shows where it stands.
      if (!hasCode(error, 'not_approvable')) throw error;
    }
  }
}
