import { RUNTIME_FOLDER } from '../protocol/messages.js';

// `confine PATH ARGV...` enters the Landlock ruleset on descriptor 4, and then executes PATH with no variables. It
// exits with 126 if either step fails.
//
// A thread can never leave a Landlock domain, and Node runs no code between fork and exec. A new Node thread for each
// command would take 25 ms, and neither BusyBox nor an image has a program for this. So the install writes this one.

export const CONFINE_PROGRAM = `${RUNTIME_FOLDER}/confine`;
export const RULESET_FD = 4;

const X64 = [
  'b8be010000', // mov eax, 446        landlock_restrict_self(4, 0)
  'bf04000000', // mov edi, 4
  '31f6', //       xor esi, esi
  '0f05', //       syscall
  '85c0', //       test eax, eax
  '751a', //       jnz fail
  'b803000000', // mov eax, 3          close(4)
  '0f05', //       syscall
  'b83b000000', // mov eax, 59         execve(argv[0], argv + 1, NULL)
  '488b7c2408', // mov rdi, [rsp + 8]
  '488d742410', // lea rsi, [rsp + 16]
  '31d2', //       xor edx, edx
  '0f05', //       syscall
  'b83c000000', // fail: mov eax, 60   exit(126)
  'bf7e000000', // mov edi, 126
  '0f05', //       syscall
];

const ARM64 = [
  'd28037c8', // mov x8, 446           landlock_restrict_self(4, 0)
  'd2800080', // mov x0, 4
  'd2800001', // mov x1, 0
  'd4000001', // svc 0
  'b5000120', // cbnz x0, fail
  'd2800728', // mov x8, 57            close(4)
  'd2800080', // mov x0, 4
  'd4000001', // svc 0
  'd2801ba8', // mov x8, 221           execve(argv[0], argv + 1, NULL)
  'f94007e0', // ldr x0, [sp, 8]
  '910043e1', // add x1, sp, 16
  'd2800002', // mov x2, 0
  'd4000001', // svc 0
  'd2800ba8', // fail: mov x8, 93      exit(126)
  'd2800fc0', // mov x0, 126
  'd4000001', // svc 0
];

const [HEADER_BYTES, SEGMENT_HEADER_BYTES] = [64, 56];
const LOAD_ADDRESS = 0x400000;

/** The program as a static ELF file, with one segment that holds all of the file. */
export function confineProgram(architecture: string): Buffer {
  const [machine, code] =
    architecture === 'arm64'
      ? [183, Buffer.from(ARM64.join(''), 'hex').swap32()]
      : [62, Buffer.from(X64.join(''), 'hex')];
  const headers = Buffer.alloc(HEADER_BYTES + SEGMENT_HEADER_BYTES);
  headers.write('\x7fELF\x02\x01\x01'); // 64-bit, little-endian
  headers.writeUInt16LE(2, 16); // e_type: an executable
  headers.writeUInt16LE(machine, 18); // e_machine
  headers.writeUInt32LE(1, 20); // e_version
  headers.writeUInt32LE(LOAD_ADDRESS + headers.length, 24); // e_entry
  headers.writeUInt32LE(HEADER_BYTES, 32); // e_phoff
  headers.writeUInt16LE(HEADER_BYTES, 52); // e_ehsize
  headers.writeUInt16LE(SEGMENT_HEADER_BYTES, 54); // e_phentsize
  headers.writeUInt16LE(1, 56); // e_phnum
  const segment = headers.subarray(HEADER_BYTES);
  segment.writeUInt32LE(1, 0); // p_type: loaded
  segment.writeUInt32LE(0b101, 4); // p_flags: read and execute
  segment.writeUInt32LE(LOAD_ADDRESS, 16); // p_vaddr
  segment.writeUInt32LE(headers.length + code.length, 32); // p_filesz
  segment.writeUInt32LE(headers.length + code.length, 40); // p_memsz
  segment.writeUInt32LE(0x10000, 48); // p_align: the largest page size
  return Buffer.concat([headers, code]);
}
