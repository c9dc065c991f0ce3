// A corridor of three rooms. In each, a sign names the door that leads on.
import { join } from "node:path";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const { FAILED_PRECONDITION, INTERNAL, INVALID_ARGUMENT, NOT_FOUND } = grpc.status;
const fault = (code, message) => Object.assign(new Error(message), { code });

// A task's id is its route, such as "red-blue-green". Every fifth is for testing.
const COLOURS = ["red", "green", "blue", "yellow"];
const TASKS = COLOURS.flatMap((a) => COLOURS.flatMap((b) => COLOURS.map((c) => `${a}-${b}-${c}`)));
const SPLITS = Map.groupBy(TASKS, (_, index) => (index % 5 === 2 ? "test" : "train"));

class Corridor {
  room = 0;

  constructor(taskId) {
    if (!TASKS.includes(taskId)) throw fault(NOT_FOUND, `No task "${taskId}"`);
    this.route = taskId.split("-");
  }

  look() {
    const colour = this.route[this.room];
    return colour ? `You are in room ${this.room + 1}. The sign says ${colour}.` : "You are outside.";
  }

  step({ action, isAnswer }) {
    const opens = !isAnswer && this.room < this.route.length && action.trim() === this.expert().action;
    if (opens) this.room++;
    const success = this.room === this.route.length;
    return {
      observation: `${opens ? "The door opens." : "Nothing happens."} ${this.look()}`,
      reward: this.room / this.route.length, // Earned so far, not by this step alone.
      done: success || isAnswer,
      success,
    };
  }

  expert() {
    const colour = this.route[this.room];
    return { thought: `The sign says ${colour}.`, action: `open ${colour}`, isAnswer: false };
  }
}

const episodes = new Map();

const service = {
  describe: () => ({
    instructions: `Leave the corridor. Open the door that each sign names: ${COLOURS.map((c) => `open ${c}`).join(", ")}.`,
    maxTurns: 5,
    hasExpert: true,
  }),

  listTasks({ split }) {
    if (!SPLITS.has(split)) throw fault(INVALID_ARGUMENT, `No split "${split}"`);
    return { taskIds: SPLITS.get(split) };
  },

  reset({ episodeId, taskId }) {
    const corridor = new Corridor(taskId);
    episodes.set(episodeId, { corridor, number: 0, reply: null });
    return { task: corridor.look() };
  },

  step({ episodeId, number, ...move }) {
    const episode = episodes.get(episodeId);
    if (!episode) throw fault(NOT_FOUND, `No episode "${episodeId}"`);
    if (episode.reply && number === episode.number) return episode.reply; // Sent again: apply nothing.
    if (number !== episode.number + 1) {
      throw fault(FAILED_PRECONDITION, `Expected step ${episode.number + 1}, not ${number}`);
    }
    episode.reply = episode.corridor.step(move);
    episode.number = number;
    return episode.reply;
  },

  close({ episodeId }) {
    episodes.delete(episodeId);
    return {};
  },

  demonstrate({ taskId, maxTurns }) {
    const corridor = new Corridor(taskId);
    const task = corridor.look();
    const moves = [];
    const steps = [];
    while (moves.length < maxTurns && !steps.at(-1)?.done) {
      const move = corridor.expert();
      moves.push(move);
      steps.push(corridor.step(move));
    }
    return { task, moves, steps };
  },
};

// Turns a function from request to reply, which may be async, into a gRPC handler.
const unary = (method) => (call, respond) =>
  Promise.try(method, call.request).then(
    (reply) => respond(null, reply),
    (error) => respond({ code: Number.isInteger(error.code) ? error.code : INTERNAL, details: error.message }),
  );

// Without `defaults`, an empty action or a false flag would arrive as undefined.
const proto = loadSync(join(import.meta.dirname, "../../protos/environment.proto"), { defaults: true });
const handlers = Object.fromEntries(Object.entries(service).map(([name, method]) => [name, unary(method)]));

const server = new grpc.Server();
server.addService(proto["elision.v1.Environment"], handlers);
server.bindAsync(`127.0.0.1:${process.argv[2] ?? 50051}`, grpc.ServerCredentials.createInsecure(), (error, port) => {
  if (error) throw error;
  console.log(`Serving at grpc://127.0.0.1:${port}`);
});
