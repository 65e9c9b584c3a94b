from ado_psychopy.cli import main

if __name__ == "__main__":
    main()
