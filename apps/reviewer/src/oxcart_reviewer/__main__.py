from oxcart_reviewer.cli import main

main()
