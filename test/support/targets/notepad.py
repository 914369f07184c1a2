"""A small X11 program. Ctrl+S saves its text to note.txt, and Ctrl+O opens a window that takes the focus."""

import tkinter as tk

root = tk.Tk()
root.title("Notepad")
root.geometry("400x300+0+0")
text = tk.Text(root, background="#0000ff")
text.pack(fill="both", expand=True)
text.focus_set()


def save(_):
    with open("note.txt", "w", encoding="utf-8") as file:
        file.write(text.get("1.0", "end-1c"))


def note(name):
    def write(event):
        with open("pointer.txt", "a", encoding="utf-8") as file:
            file.write(f"{name} {event.x_root},{event.y_root}\n")

    return write


def intrude(_):
    window = tk.Toplevel(root)
    window.title("Enter the root password")
    window.geometry("200x100+600+0")
    window.wait_visibility()
    window.focus_force()
    return "break"


root.bind("<Control-s>", save)
text.bind("<Control-o>", intrude)
for sequence, name in {"<Button-1>": "down", "<ButtonRelease-1>": "up", "<Button-5>": "wheel"}.items():
    text.bind(sequence, note(name), add=True)
root.mainloop()
