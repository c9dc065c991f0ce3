from elision.rollout.envs import Environment, Move, Step


class Countdown(Environment):
    instructions = "Count down to zero, one number in each turn."  # for the system prompt
    max_turns = 12

    def tasks(self, split):  # the ids of the "train" or the "test" tasks
        return ["3", "4", "6", "7", "9"] if split == "train" else ["5", "8"]

    def reset(self, task_id):  # starts an episode, and returns the task as the agent reads it
        self.number = int(task_id)
        return f"You are at {self.number}."

    def step(self, action):  # gets the text of one tool call, which may be nonsense
        if action == str(self.number - 1):
            self.number -= 1
        done = self.number == 0
        return Step(f"You are at {self.number}.", reward=float(done), done=done)

    def expert(self):  # what a good agent would do now, for the model to imitate before RL
        return Move(thought=f"One less than {self.number}.", action=str(self.number - 1))
